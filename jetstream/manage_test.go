package jetstream_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

func TestStreamLifecycle(t *testing.T) {
	f := setup(t)
	cfg := jetstream.StreamConfig{
		Name: "ORDERS", Description: "d", Subjects: []string{"orders.*"},
		Retention: jetstream.InterestPolicy, Discard: jetstream.DiscardNew, DiscardNewPerSubject: true,
		MaxConsumers: 3, MaxMsgs: 4, MaxBytes: 5000, MaxAge: time.Hour, MaxMsgsPerSubject: 2, MaxMsgSize: 700,
		Replicas: 1, Duplicates: time.Minute, FirstSeq: 10, Compression: jetstream.S2Compression,
		DenyDelete: true, AllowRollup: true, AllowDirect: true,
		SubjectTransform: &jetstream.SubjectTransformConfig{Source: "orders.*", Destination: "o.{{wildcard(1)}}"},
		RePublish:        &jetstream.RePublish{Source: ">", Destination: "copy.>", HeadersOnly: true},
		ConsumerLimits:   jetstream.StreamConsumerLimits{InactiveThreshold: time.Hour, MaxAckPending: 9},
	}
	if !testutil.IsServerOlderThan("2.14") {
		cfg.PersistMode, cfg.AllowMsgTTL, cfg.SubjectDeleteMarkerTTL, cfg.AllowBatchPublish = jetstream.AsyncPersistMode, true, time.Minute, true
	}
	require.Equal(t, jetstream.ErrStreamNotFound, testutil.ErrorOf(f.js.UpdateStream(f.ctx, cfg)))
	actual := must(f.js.CreateOrUpdateStream(f.ctx, cfg)).CachedInfo().Config
	actual.Metadata = nil // the server's own
	require.Equal(t, cfg, actual)
	require.NoError(t, testutil.ErrorOf(f.js.CreateStream(f.ctx, cfg)))

	cfg.Description = ""
	require.Equal(t, jetstream.ErrStreamNameAlreadyInUse, testutil.ErrorOf(f.js.CreateStream(f.ctx, cfg)))
	require.Empty(t, must(f.js.CreateOrUpdateStream(f.ctx, cfg)).CachedInfo().Config.Description)

	require.Equal(t, "ORDERS", must(f.js.StreamNameBySubject(f.ctx, "orders.x")))
	require.Equal(t, 2, must(f.js.AccountInfo(f.ctx)).Streams)
	require.NoError(t, f.js.DeleteStream(f.ctx, "ORDERS"))
	require.Equal(t, jetstream.ErrStreamNotFound, f.js.DeleteStream(f.ctx, "ORDERS"))
	require.Equal(t, jetstream.ErrStreamNotFound, testutil.ErrorOf(f.js.Stream(f.ctx, "ORDERS")))
	require.Equal(t, jetstream.ErrStreamNotFound, testutil.ErrorOf(f.js.StreamNameBySubject(f.ctx, "orders.x")))
}

func TestServerErrorsMatchByCode(t *testing.T) {
	f := setup(t)
	_, err := f.js.CreateStream(f.ctx, jetstream.StreamConfig{Name: "OVERLAP", Subjects: []string{"jobs.a"}})
	require.ErrorIs(t, err, &jetstream.APIError{ErrorCode: 10065})
	require.NotErrorIs(t, err, jetstream.ErrStreamNotFound)
	require.ErrorIs(t, testutil.ErrorOf(f.stream.GetMsg(f.ctx, 0)), jetstream.ErrBadRequest)

	var apiErr *jetstream.APIError
	require.ErrorAs(t, testutil.ErrorOf(f.js.Stream(f.ctx, "NONE")), &apiErr)
	require.Equal(t, 404, apiErr.Code)
	require.Nil(t, jetstream.ErrInvalidKey.APIError())
	require.NotErrorIs(t, jetstream.ErrInvalidKey, jetstream.ErrKeyNotFound)
}

func TestInvalidNamesRejectedBeforeSending(t *testing.T) {
	f := setup(t)
	sent := f.nc.Stats().OutMsgs
	for _, name := range []string{"a.b", "a b", "a*", ">", "a/b", `a\b`, "a\n", "a\x00", "\xff", strings.Repeat("n", 256)} {
		for _, err := range []error{
			testutil.ErrorOf(f.js.CreateStream(f.ctx, jetstream.StreamConfig{Name: name})),
			testutil.ErrorOf(f.js.UpdateStream(f.ctx, jetstream.StreamConfig{Name: name})),
			testutil.ErrorOf(f.js.CreateStream(f.ctx, jetstream.StreamConfig{Name: "M", Mirror: &jetstream.StreamSource{Name: name}})),
			testutil.ErrorOf(f.js.Stream(f.ctx, name)),
			testutil.ErrorOf(f.js.Consumer(f.ctx, name, "c")),
			testutil.ErrorOf(f.js.OrderedConsumer(f.ctx, name, jetstream.OrderedConsumerConfig{})),
			f.js.DeleteStream(f.ctx, name),
		} {
			require.ErrorIs(t, err, jetstream.ErrInvalidStreamName, "%q", name)
		}
		for _, err := range []error{
			testutil.ErrorOf(f.stream.CreateConsumer(f.ctx, jetstream.ConsumerConfig{Durable: name})),
			testutil.ErrorOf(f.stream.CreateOrUpdateConsumer(f.ctx, jetstream.ConsumerConfig{Name: name})),
			testutil.ErrorOf(f.stream.OrderedConsumer(f.ctx, jetstream.OrderedConsumerConfig{NamePrefix: name})),
			testutil.ErrorOf(f.stream.Consumer(f.ctx, name)),
			testutil.ErrorOf(f.stream.ResumeConsumer(f.ctx, name)),
			f.stream.DeleteConsumer(f.ctx, name),
		} {
			require.ErrorIs(t, err, jetstream.ErrInvalidConsumerName, "%q", name)
		}
		require.Equal(t, jetstream.ErrInvalidBucketName, testutil.ErrorOf(f.js.KeyValue(f.ctx, name)))
		require.ErrorIs(t, testutil.ErrorOf(jetstream.NewWithDomain(f.nc, name)), jetstream.ErrInvalidOption)
	}
	require.Equal(t, jetstream.ErrStreamNameRequired, testutil.ErrorOf(f.js.Stream(f.ctx, "")))
	require.ErrorIs(t, testutil.ErrorOf(f.stream.UpdateConsumer(f.ctx, jetstream.ConsumerConfig{})), jetstream.ErrInvalidConsumerName)
	require.ErrorIs(t, testutil.ErrorOf(f.stream.CreateConsumer(f.ctx, jetstream.ConsumerConfig{Name: "a", Durable: "b"})), jetstream.ErrInvalidConsumerName)
	require.ErrorIs(t, testutil.ErrorOf(f.stream.CreateConsumer(f.ctx, jetstream.ConsumerConfig{FilterSubject: "a b"})), jetstream.ErrInvalidSubject)
	require.ErrorIs(t, testutil.ErrorOf(f.stream.CreateConsumer(f.ctx, jetstream.ConsumerConfig{AckPolicy: 9})), jetstream.ErrInvalidOption)
	require.ErrorIs(t, f.stream.Purge(f.ctx, jetstream.WithPurgeSubject("")), jetstream.ErrInvalidSubject)
	require.ErrorIs(t, f.stream.Purge(f.ctx, jetstream.WithPurgeKeep(1), jetstream.WithPurgeSequence(1)), jetstream.ErrInvalidOption)
	require.ErrorIs(t, testutil.ErrorOf(jetstream.NewWithAPIPrefix(f.nc, "a.*")), jetstream.ErrInvalidOption)
	require.ErrorIs(t, testutil.ErrorOf(jetstream.New(f.nc, jetstream.WithPublishAsyncMaxPending(0))), jetstream.ErrInvalidOption)
	require.Equal(t, nats.ErrInvalidConnection, testutil.ErrorOf(jetstream.New(nil)))
	require.Equal(t, sent, f.nc.Stats().OutMsgs)
}

func TestStoredMessages(t *testing.T) {
	for _, direct := range []bool{false, true} {
		t.Run(fmt.Sprint("direct=", direct), func(t *testing.T) {
			f := setup(t)
			s := must(f.js.CreateStream(f.ctx, jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}, AllowDirect: direct}))
			f.publishString("s.a", "1")
			misleading := nats.Header{"Nats-Sequence": {"99"}, "Status": {"404"}, "Own": {"x"}}
			must(f.js.PublishMsg(f.ctx, &nats.Msg{Subject: "s.b", Header: misleading}))
			f.publishString("s.a", "3")

			m := must(s.GetMsg(f.ctx, 2))
			require.Equal(t, []any{"s.b", uint64(2), "x"}, []any{m.Subject, m.Sequence, m.Header.Get("Own")})
			require.WithinDuration(t, time.Now(), m.Time, testutil.Timeout)
			require.Equal(t, "3", string(must(s.GetMsg(f.ctx, 2, jetstream.WithGetMsgSubject("s.a"))).Data))
			require.Equal(t, "3", string(must(s.GetLastMsgForSubject(f.ctx, "s.*")).Data))
			require.Equal(t, jetstream.ErrMsgNotFound, testutil.ErrorOf(s.GetLastMsgForSubject(f.ctx, "s.z")))

			require.NoError(t, s.DeleteMsg(f.ctx, 2))
			require.Equal(t, jetstream.ErrMsgNotFound, testutil.ErrorOf(s.GetMsg(f.ctx, 2)))
			info := must(s.Info(f.ctx, jetstream.WithDeletedDetails(true), jetstream.WithSubjectFilter(">")))
			require.Equal(t, []uint64{2}, info.State.Deleted)
			require.Equal(t, map[string]uint64{"s.a": 2}, info.State.Subjects)
			require.EqualValues(t, 2, s.CachedInfo().State.Msgs)
			require.NoError(t, s.SecureDeleteMsg(f.ctx, 1))
			require.Error(t, s.SecureDeleteMsg(f.ctx, 1))

			require.NoError(t, f.js.DeleteStream(f.ctx, "S"))
			require.Equal(t, jetstream.ErrStreamNotFound, testutil.ErrorOf(s.GetMsg(f.ctx, 3)))
		})
	}
}

func TestPurge(t *testing.T) {
	f := setup(t)
	f.publishNumbers(10)
	f.publishString("jobs.b", "")
	purgeAndCount := func(opts ...jetstream.StreamPurgeOpt) uint64 {
		require.NoError(t, f.stream.Purge(f.ctx, opts...))
		return must(f.stream.Info(f.ctx)).State.Msgs
	}
	require.EqualValues(t, 11, purgeAndCount(jetstream.WithPurgeSequence(1)))
	require.EqualValues(t, 11, purgeAndCount(jetstream.WithPurgeSequence(1), jetstream.WithPurgeSubject("jobs.a")))
	require.ErrorIs(t, f.stream.Purge(f.ctx, jetstream.WithPurgeSequence(0)), jetstream.ErrInvalidOption)
	require.EqualValues(t, 9, purgeAndCount(jetstream.WithPurgeSequence(3)))
	require.EqualValues(t, 5, purgeAndCount(jetstream.WithPurgeKeep(5)))
	require.EqualValues(t, 1, purgeAndCount(jetstream.WithPurgeSubject("jobs.a")))
	require.EqualValues(t, 0, purgeAndCount())
}

func TestConsumerLifecycle(t *testing.T) {
	f := setup(t)
	cfg := jetstream.ConsumerConfig{
		Name: "c", Durable: "c", Description: "d", FilterSubject: "jobs.*", HeadersOnly: true,
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: 4, ReplayPolicy: jetstream.ReplayOriginalPolicy,
		AckPolicy: jetstream.AckAllPolicy, AckWait: time.Second, BackOff: []time.Duration{time.Second, time.Minute},
		MaxDeliver: 5, MaxAckPending: 6, MaxWaiting: 7, MaxRequestBatch: 8, MaxRequestMaxBytes: 900,
		MaxRequestExpires: time.Minute, InactiveThreshold: time.Hour, SampleFrequency: "10%", Replicas: 1, MemoryStorage: true,
	}
	require.Equal(t, jetstream.ErrConsumerDoesNotExist, testutil.ErrorOf(f.stream.UpdateConsumer(f.ctx, cfg)))
	c := must(f.stream.CreateConsumer(f.ctx, cfg))
	actual := c.CachedInfo().Config
	actual.Metadata = nil
	require.Equal(t, cfg, actual)

	cfg.Description = "e"
	require.Equal(t, jetstream.ErrConsumerExists, testutil.ErrorOf(f.stream.CreateConsumer(f.ctx, cfg)))
	must(f.stream.UpdateConsumer(f.ctx, cfg))
	require.Equal(t, "e", must(c.Info(f.ctx)).Config.Description)
	require.Equal(t, "e", c.CachedInfo().Config.Description)

	require.NotEmpty(t, must(f.stream.CreateOrUpdateConsumer(f.ctx, jetstream.ConsumerConfig{})).CachedInfo().Name)
	require.NoError(t, f.stream.DeleteConsumer(f.ctx, "c"))
	require.Equal(t, jetstream.ErrConsumerNotFound, testutil.ErrorOf(c.Info(f.ctx)))
	require.Equal(t, jetstream.ErrStreamNotFound, testutil.ErrorOf(f.js.CreateOrUpdateConsumer(f.ctx, "NONE", cfg)))

	f.callRawAPI("CONSUMER.CREATE.JOBS.push", `{"stream_name":"JOBS","config":{"durable_name":"push","deliver_subject":"out"}}`)
	require.Equal(t, jetstream.ErrNotPullConsumer, testutil.ErrorOf(f.stream.Consumer(f.ctx, "push")))
	require.Equal(t, jetstream.ErrNotPullConsumer, testutil.ErrorOf(f.stream.UpdateConsumer(f.ctx, jetstream.ConsumerConfig{Durable: "push"})))
}

func TestPauseConsumer(t *testing.T) {
	testutil.SkipIfServerOlderThan(t, "2.11")
	f := setup(t)
	c := f.createConsumer(jetstream.ConsumerConfig{})
	require.True(t, must(f.stream.PauseConsumer(f.ctx, "workers", time.Now().Add(time.Hour))).Paused)
	f.publishNumbers(1)
	require.Equal(t, nats.ErrTimeout, testutil.ErrorOf(c.Next(jetstream.FetchMaxWait(50*time.Millisecond))))
	require.False(t, must(f.stream.ResumeConsumer(f.ctx, "workers")).Paused)
	require.EqualValues(t, 1, getStreamSeq(must(c.Next())))
}

func TestListingsCoverEveryPage(t *testing.T) {
	f := setup(t)
	const count = 260 // a page has 256
	s := must(f.js.CreateStream(f.ctx, jetstream.StreamConfig{Name: "MEM", Storage: jetstream.MemoryStorage}))
	for i := range count {
		must(f.js.CreateKeyValue(f.ctx, jetstream.KeyValueConfig{Bucket: fmt.Sprint("b", i), Storage: jetstream.MemoryStorage}))
		must(s.CreateConsumer(f.ctx, jetstream.ConsumerConfig{Durable: fmt.Sprint("c", i)}))
	}
	streams, names := f.js.ListStreams(f.ctx), map[string]bool{}
	for info := range streams.Info() {
		names[info.Config.Name] = true
	}
	require.NoError(t, streams.Err())
	require.Len(t, names, count+2)
	require.Len(t, testutil.ReceiveAll(t, f.js.StreamNames(f.ctx).Name()), count+2)
	require.Len(t, testutil.ReceiveAll(t, s.ListConsumers(f.ctx).Info()), count)
	require.Len(t, testutil.ReceiveAll(t, s.ConsumerNames(f.ctx).Name()), count)
	require.Len(t, testutil.ReceiveAll(t, f.js.KeyValueStores(f.ctx).Status()), count)
	require.Contains(t, testutil.ReceiveAll(t, f.js.KeyValueStoreNames(f.ctx).Name()), "b259")
	require.Equal(t, []string{"JOBS"}, testutil.ReceiveAll(t, f.js.StreamNames(f.ctx, jetstream.WithStreamListSubject("jobs.x")).Name()))

	ctx, cancel := context.WithCancel(f.ctx)
	abandoned := f.js.StreamNames(ctx)
	testutil.Receive(t, abandoned.Name())
	cancel()
	require.Eventually(t, func() bool { return abandoned.Err() == context.Canceled }, testutil.Timeout, time.Millisecond)
}

// startScriptedAPI answers the API under a prefix with the result of reply for each request's offset.
func startScriptedAPI(t *testing.T, reply func(offset int) string) (jetstream.JetStream, *client) {
	t.Parallel()
	c := connect(t, natstest.Run(t).URL())
	must(c.nc.Subscribe("api.>", func(m *nats.Msg) {
		var request struct{ Offset int }
		_ = json.Unmarshal(m.Data, &request)
		if answer := reply(request.Offset); answer != "" {
			_ = m.Respond([]byte(answer))
		}
	}))
	return must(jetstream.NewWithAPIPrefix(c.nc, "api", jetstream.WithDefaultTimeout(100*time.Millisecond))), c
}

func TestSubjectCountsCoverEveryPage(t *testing.T) {
	js, c := startScriptedAPI(t, func(offset int) string {
		return fmt.Sprintf(`{"total":3,"config":{"name":"S"},"state":{"subjects":{"s.%d":1}}}`, offset)
	})
	info := must(must(js.Stream(c.ctx, "S")).Info(c.ctx, jetstream.WithSubjectFilter(">")))
	require.Equal(t, map[string]uint64{"s.0": 1, "s.1": 1, "s.2": 1}, info.State.Subjects)
}

func TestListStreamsWithMissingStreams(t *testing.T) {
	js, c := startScriptedAPI(t, func(int) string {
		return `{"total":2,"streams":[{"config":{"name":"UP","retention":"of_the_future"}}],"missing":["DOWN"]}`
	})
	streams := js.ListStreams(c.ctx)
	require.Len(t, testutil.ReceiveAll(t, streams.Info()), 1)
	require.ErrorContains(t, streams.Err(), "DOWN")
}

func TestDefaultTimeout(t *testing.T) {
	js, _ := startScriptedAPI(t, func(int) string { return "" })
	require.ErrorIs(t, testutil.ErrorOf(js.AccountInfo(t.Context())), context.DeadlineExceeded)
}

func TestWithoutJetStream(t *testing.T) {
	t.Parallel()
	c := connect(t, natstest.Run(t).URL())
	require.Equal(t, jetstream.ErrJetStreamNotEnabled, testutil.ErrorOf(c.js.AccountInfo(c.ctx)))
	require.ErrorIs(t, testutil.ErrorOf(c.js.Stream(c.ctx, "S")), jetstream.ErrJetStreamNotEnabled)
	require.ErrorIs(t, testutil.ErrorOf(c.js.Stream(c.ctx, "S")), nats.ErrNoResponders)
}

// callEachEndpoint makes each kind of call that an API prefix applies to.
func callEachEndpoint(c *client, js jetstream.JetStream) {
	kv := must(js.CreateKeyValue(c.ctx, jetstream.KeyValueConfig{Bucket: "b"}))
	must(kv.PutString(c.ctx, "k", "v"))
	require.Equal(c.t, "v", string(must(kv.Get(c.ctx, "k")).Value()))
	require.Equal(c.t, []string{"k"}, must(kv.Keys(c.ctx)))
	m := must(must(js.CreateConsumer(c.ctx, "KV_b", jetstream.ConsumerConfig{})).Next())
	require.NoError(c.t, m.DoubleAck(c.ctx))
}

func TestDomain(t *testing.T) {
	f := setup(t, func(o *server.Options) { o.JetStreamDomain = "hub" })
	js := must(jetstream.NewWithDomain(f.nc, "hub"))
	callEachEndpoint(f.client, js)
	require.Equal(t, "hub", must(js.Publish(f.ctx, "jobs.a", nil)).Domain)
	require.Equal(t, jetstream.ErrJetStreamNotEnabled, testutil.ErrorOf(must(jetstream.NewWithDomain(f.nc, "other")).AccountInfo(f.ctx)))

	source := &jetstream.StreamSource{Name: "JOBS", Domain: "edge"}
	mirror := must(js.CreateStream(f.ctx, jetstream.StreamConfig{Name: "M", Mirror: source}))
	require.Equal(t, "$JS.edge.API", mirror.CachedInfo().Config.Mirror.External.APIPrefix)
	require.Nil(t, source.External)
}

func TestAPIImportedFromAnotherAccount(t *testing.T) {
	t.Parallel()
	s := natstest.Run(t, natstest.JetStream(), testutil.ServerConfig(`accounts {
		HOST { jetstream: enabled, exports: [{service: "$JS.API.>", response_type: stream}, {service: "$KV.>"}, {service: "$JS.ACK.>"}, {stream: "_INBOX.>"}] }
		GUEST { users: [{user: guest, password: guest}], imports: [
			{service: {account: HOST, subject: "$JS.API.>"}, to: "host.>"}
			{service: {account: HOST, subject: "$KV.>"}, to: "host.$KV.>"}
			{service: {account: HOST, subject: "$JS.ACK.>"}}
			{stream: {account: HOST, subject: "_INBOX.>"}}
		]}
	}`))
	c := connect(t, s.URL(), nats.UserInfo("guest", "guest"))
	require.Equal(t, jetstream.ErrJetStreamNotEnabledForAccount, testutil.ErrorOf(c.js.AccountInfo(c.ctx)))
	callEachEndpoint(c, must(jetstream.NewWithAPIPrefix(c.nc, "host.")))
}
