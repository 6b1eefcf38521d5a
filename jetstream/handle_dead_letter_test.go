package jetstream_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
)

// waitForDeadLetter returns the first message of dead, once reader has stored it.
func (f *fixture) waitForDeadLetter(reader jetstream.ConsumeContext, dead jetstream.Stream) *jetstream.RawStreamMsg {
	f.t.Helper()
	testutil.WaitUntil(f.t, "a dead letter is stored", func() bool { return reader.Stats().DeadLettered > 0 })
	return must(dead.GetMsg(f.ctx, 1))
}

func TestDeadLetterAfterNakOfLastDelivery(t *testing.T) {
	f := setup(t)
	f.publishNumbers(1)
	dead := f.createDeadLetterStream()
	reader := must(f.createConsumer(jetstream.ConsumerConfig{MaxDeliver: 2}).Handle(
		func(_ context.Context, m jetstream.Msg) error { return m.Nak() }, jetstream.DeadLetter("dead")))
	failure := receiveError[*jetstream.HandlerError](f.client)
	require.True(t, failure.Final)
	require.EqualValues(t, 2, failure.Attempts)
	require.Equal(t, "1", string(f.waitForDeadLetter(reader, dead).Data))
}

func TestDeadLetterNearSizeLimit(t *testing.T) {
	for name, c := range map[string]struct {
		dataSize         int
		maxMsgSize       int32
		expectedSequence string
	}{
		"max_payload":          {1<<20 - 100, 0, "1"},
		"max_payload, exactly": {1<<20 - len("NATS/1.0\r\nUser: 1\r\n\r\n"), 0, ""},
		"MaxMsgSize":           {900, 1000, "1"},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			dead := must(f.js.CreateStream(f.ctx, jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead"}, MaxMsgSize: c.maxMsgSize}))
			must(f.js.PublishMsg(f.ctx, &nats.Msg{Subject: "jobs.a", Header: nats.Header{"User": {"1"}}, Data: make([]byte, c.dataSize)}))
			reader := must(f.createConsumer(jetstream.ConsumerConfig{}).Handle(
				func(context.Context, jetstream.Msg) error { return jetstream.Permanent(errJob) }, jetstream.DeadLetter("dead")))
			stored := f.waitForDeadLetter(reader, dead)
			require.Len(t, stored.Data, c.dataSize)
			require.Equal(t, "1", stored.Header.Get("User"))
			require.Equal(t, c.expectedSequence, stored.Header.Get(jetstream.DeadLetterSequenceHeader))
		})
	}
}

func TestDeadLetterAfterMaxDeliverUpdate(t *testing.T) {
	for _, c := range []struct{ before, after int }{{5, 2}, {-1, 1}, {1, 3}} {
		t.Run(fmt.Sprint(c.before, " to ", c.after), func(t *testing.T) {
			f := setup(t)
			dead := f.createDeadLetterStream()
			reader := must(f.createConsumer(jetstream.ConsumerConfig{MaxDeliver: c.before}).Handle(
				func(context.Context, jetstream.Msg) error { return errJob }, quickRetry, jetstream.DeadLetter("dead")))
			f.createConsumer(jetstream.ConsumerConfig{MaxDeliver: c.after})
			f.publishNumbers(1)
			require.Equal(t, fmt.Sprint(c.after), f.waitForDeadLetter(reader, dead).Header.Get(jetstream.DeadLetterAttemptsHeader))
		})
	}
}
