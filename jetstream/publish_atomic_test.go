package jetstream_test

import (
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

func TestPublishAtomicConcurrentBatchesInCluster(t *testing.T) {
	testutil.SkipIfServerOlderThan(t, "2.12")
	t.Parallel()
	c := connect(t, natstest.RunCluster(t, natstest.JetStream()).URL())
	stream := must(c.js.CreateStream(c.ctx, jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}, Replicas: 3, AllowAtomicPublish: true}))
	var writers sync.WaitGroup
	for _, batchSize := range []int{1, 2, 5, 40} {
		writers.Go(func() {
			subject := "s." + strconv.Itoa(batchSize)
			var batch []*nats.Msg
			for i := range batchSize {
				batch = append(batch, &nats.Msg{Subject: subject, Data: []byte(strconv.Itoa(i))})
			}
			first := must(c.js.PublishAtomic(c.ctx, batch...)).Sequence - uint64(batchSize) + 1
			for i, m := range batch {
				stored := must(stream.GetMsg(c.ctx, first+uint64(i)))
				assert.Equal(t, []any{subject, m.Data}, []any{stored.Subject, stored.Data})
				assert.Nil(t, m.Header)
			}
		})
	}
	writers.Wait()
	require.EqualValues(t, 48, must(stream.Info(c.ctx)).State.Msgs)
}

func TestPublishAtomicStoresNothingOnFailure(t *testing.T) {
	testutil.SkipIfServerOlderThan(t, "2.12")
	f := setup(t)
	stream := must(f.js.CreateStream(f.ctx, jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}, MaxMsgSize: 500, AllowAtomicPublish: true}))
	valid := nats.NewMsg("s.a")
	for name, c := range map[string]struct {
		m        *nats.Msg
		expected error
	}{
		"nil":          {nil, nats.ErrInvalidMsg},
		"wildcard":     {nats.NewMsg("s.*"), nats.ErrBadSubject},
		"no stream":    {nats.NewMsg("nowhere"), jetstream.ErrNoStreamResponse},
		"other stream": {nats.NewMsg("jobs.a"), nil},
		"MaxMsgSize":   {&nats.Msg{Subject: "s.a", Data: make([]byte, 500)}, jetstream.ErrStreamMessageExceedsMaximum},
		"max_payload":  {&nats.Msg{Subject: "s.a", Data: make([]byte, 2<<20)}, nats.ErrMaxPayload},
		"precondition": {&nats.Msg{Subject: "s.b", Header: nats.Header{jetstream.ExpectedLastSubjSeqHeader: {"7"}}}, &jetstream.APIError{ErrorCode: 10071}},
	} {
		for _, batch := range [][]*nats.Msg{{c.m, valid}, {valid, c.m, valid}, {valid, c.m}} {
			_, err := f.js.PublishAtomic(f.ctx, batch...)
			require.Error(t, err, name)
			if c.expected != nil {
				require.ErrorIs(t, err, c.expected, name)
			}
		}
	}
	require.ErrorIs(t, testutil.ErrorOf(f.js.PublishAtomic(f.ctx)), nats.ErrInvalidArg)
	require.Zero(t, must(stream.Info(f.ctx)).State.Msgs)
	require.Zero(t, must(f.stream.Info(f.ctx)).State.Msgs)
}

func TestPublishAtomicWithHeadersOfEarlierBatch(t *testing.T) {
	testutil.SkipIfServerOlderThan(t, "2.12")
	f := setup(t)
	stream := must(f.js.CreateStream(f.ctx, jetstream.StreamConfig{Name: "s", AllowAtomicPublish: true}))
	must(f.js.PublishAtomic(f.ctx, nats.NewMsg("s")))
	m := &nats.Msg{Subject: "s", Header: must(stream.GetMsg(f.ctx, 1)).Header}
	require.EqualValues(t, 3, must(f.js.PublishAtomic(f.ctx, m, m)).Sequence)
}

func TestPublishAtomicToOlderLeader(t *testing.T) {
	testutil.SkipIfServerOlderThan(t, "2.12")
	f := setup(t)
	requests := f.captureSubject("scripted")
	result := testutil.RunAsync(func() error {
		return testutil.ErrorOf(f.js.PublishAtomic(f.ctx, nats.NewMsg("scripted"), nats.NewMsg("scripted")))
	})
	require.NoError(t, testutil.Receive(t, requests).Respond([]byte(successReply)))
	err := testutil.Receive(t, result)
	require.ErrorIs(t, err, jetstream.ErrServerTooOld)
	require.ErrorContains(t, err, "stored only the first message")
}

func TestSchedules(t *testing.T) {
	testutil.SkipIfServerOlderThan(t, "2.14")
	f := setup(t)
	stream := must(f.js.CreateStream(f.ctx, jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}, AllowMsgSchedules: true, AllowMsgTTL: true}))
	f.publishString("s.sensor", "sampled")
	cases := map[string]struct {
		opts              []jetstream.PublishOpt
		data, name, value string // of the copy, and of one of its headers
	}{
		"at":     {[]jetstream.PublishOpt{jetstream.WithScheduleAt(time.Now().Add(-time.Hour))}, "own", jetstream.ScheduleNextHeader, "purge"},
		"ttl":    {[]jetstream.PublishOpt{jetstream.WithScheduleAt(time.Now()), jetstream.WithScheduleTTL(time.Hour)}, "own", jetstream.MsgTTLHeader, "1h0m0s"},
		"never":  {[]jetstream.PublishOpt{jetstream.WithScheduleAt(time.Now()), jetstream.WithScheduleTTLNever()}, "own", jetstream.MsgTTLHeader, "never"},
		"source": {[]jetstream.PublishOpt{jetstream.WithScheduleEvery(time.Second), jetstream.WithScheduleSource("s.sensor")}, "sampled", jetstream.SchedulerHeader, "s.schedule.source"},
		"cron": {
			[]jetstream.PublishOpt{jetstream.WithScheduleCron("* * * * * *"), jetstream.WithScheduleTimeZone("UTC"), jetstream.WithScheduleRollup()},
			"own", jetstream.MsgRollup, jetstream.MsgRollupSubject,
		},
	}
	for name, c := range cases {
		must(f.js.Publish(f.ctx, "s.schedule."+name, []byte("own"), append(c.opts, jetstream.WithScheduleTarget("s.target."+name))...))
	}
	for name, c := range cases {
		m := must(must(stream.CreateConsumer(f.ctx, jetstream.ConsumerConfig{FilterSubject: "s.target." + name})).Next())
		require.Equal(t, []string{c.data, c.value}, []string{string(m.Data()), m.Headers().Get(c.name)}, name)
	}

	target := jetstream.WithScheduleTarget("s.target.x")
	for _, expression := range []string{jetstream.ScheduleYearly, jetstream.ScheduleMonthly, jetstream.ScheduleWeekly, jetstream.ScheduleDaily, jetstream.ScheduleHourly} {
		must(f.js.Publish(f.ctx, "s.schedule.x", nil, jetstream.WithScheduleCron(expression), target))
	}
	daily := jetstream.WithScheduleCron(jetstream.ScheduleDaily)
	for i, c := range []struct {
		opts     []jetstream.PublishOpt
		expected error
	}{
		{[]jetstream.PublishOpt{target}, jetstream.ErrInvalidOption},
		{[]jetstream.PublishOpt{target, jetstream.WithScheduleAt(time.Time{})}, jetstream.ErrInvalidOption},
		{[]jetstream.PublishOpt{target, jetstream.WithScheduleCron("")}, jetstream.ErrInvalidOption},
		{[]jetstream.PublishOpt{target, jetstream.WithScheduleEvery(time.Millisecond)}, jetstream.ErrSchedulePatternInvalid},
		{[]jetstream.PublishOpt{target, jetstream.WithScheduleCron("* * *")}, jetstream.ErrSchedulePatternInvalid},
		{[]jetstream.PublishOpt{daily}, jetstream.ErrScheduleTargetInvalid},
		{[]jetstream.PublishOpt{daily, jetstream.WithScheduleTarget("s.*")}, jetstream.ErrScheduleTargetInvalid},
		{[]jetstream.PublishOpt{daily, target, jetstream.WithScheduleSource("")}, jetstream.ErrScheduleSourceInvalid},
	} {
		require.ErrorIs(t, testutil.ErrorOf(f.js.Publish(f.ctx, "s.schedule.x", nil, c.opts...)), c.expected, "case %d", i)
	}
	require.ErrorIs(t, testutil.ErrorOf(f.js.Publish(f.ctx, "jobs.a", nil, daily, jetstream.WithScheduleTarget("jobs.b"))), jetstream.ErrMessageSchedulesDisabled)
	mirror := jetstream.StreamConfig{Name: "M", AllowMsgSchedules: true, Mirror: &jetstream.StreamSource{Name: "S"}}
	require.ErrorIs(t, testutil.ErrorOf(f.js.CreateStream(f.ctx, mirror)), jetstream.ErrMirrorWithMsgSchedules)
}
