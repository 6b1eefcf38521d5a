package jetstream_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
)

// usePublishMiddleware returns the option for middleware that calls intercept.
func usePublishMiddleware(intercept func(ctx context.Context, m *nats.Msg, next nats.PublishFunc) error) nats.Option {
	return nats.Use(nats.Middleware{Publish: func(_ *nats.Conn, next nats.PublishFunc) nats.PublishFunc {
		return func(ctx context.Context, m *nats.Msg) error { return intercept(ctx, m, next) }
	}})
}

func TestPublishMiddlewareSeesEveryPublish(t *testing.T) {
	f := setup(t)
	type tenantKey struct{}
	results := make(chan error, 10)
	c := connect(t, f.server.URL(), usePublishMiddleware(func(ctx context.Context, m *nats.Msg, next nats.PublishFunc) error {
		m.Header.Set("Tenant", ctx.Value(tenantKey{}).(string))
		if call, _ := jetstream.PublishCallFromContext(ctx); call.IsAsync() {
			call.OnResult(func(_ *jetstream.PubAck, err error) { results <- err })
			return next(ctx, m)
		}
		err := next(ctx, m)
		results <- err
		return err
	}))
	ctx := context.WithValue(c.ctx, tenantKey{}, "acme")
	m := &nats.Msg{Subject: "jobs.a", Header: nats.Header{"Own": {"x"}}}
	requireStored := func(stream jetstream.Stream, sequence uint64) {
		t.Helper()
		require.NoError(t, testutil.Receive(t, results))
		require.Equal(t, "acme", must(stream.GetMsg(ctx, sequence)).Header.Get("Tenant"))
	}

	requireStored(f.stream, must(c.js.PublishMsg(ctx, m)).Sequence)
	future := must(c.js.PublishMsgAsyncWithContext(ctx, m))
	requireStored(f.stream, must(waitForPubAck(t, future)).Sequence)
	require.Equal(t, nats.Header{"Own": {"x"}}, m.Header)
	require.Equal(t, m.Header, future.Msg().Header)

	revision := must(must(c.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b"})).PutString(ctx, "k", "v"))
	requireStored(must(f.js.Stream(ctx, "KV_b")), revision)

	mismatch := jetstream.WithExpectLastSequence(99)
	require.Error(t, testutil.ErrorOf(c.js.PublishMsg(ctx, m, mismatch)))
	must(c.js.PublishMsgAsyncWithContext(ctx, m, mismatch))
	for range 2 {
		require.ErrorIs(t, testutil.Receive(t, results), &jetstream.APIError{ErrorCode: jetstream.JSErrCodeStreamWrongLastSequence})
	}

	if !testutil.IsServerOlderThan("2.12") {
		stream := must(f.js.CreateStream(ctx, jetstream.StreamConfig{Name: "batch", AllowAtomicPublish: true}))
		must(c.js.PublishAtomic(ctx, nats.NewMsg("batch"), nats.NewMsg("batch")))
		requireStored(stream, 1)
		requireStored(stream, 2)
	}
}

func TestPublishMiddlewareThatDoesNotPublish(t *testing.T) {
	f := setup(t)
	c := connect(t, f.server.URL(), usePublishMiddleware(func(_ context.Context, m *nats.Msg, next nats.PublishFunc) error {
		switch m.Subject {
		case "jobs.rejected":
			return errors.New("rejected by policy")
		case "jobs.detached":
			return next(context.Background(), m) //nolint:contextcheck // This is the mistake under test.
		}
		return nil
	}))
	for subject, expected := range map[string]string{"jobs.rejected": "rejected by policy", "jobs.detached": "context derived", "jobs.dropped": "not published"} {
		require.ErrorContains(t, testutil.ErrorOf(c.js.Publish(c.ctx, subject, nil)), expected)
		require.ErrorContains(t, testutil.ErrorOf(c.js.PublishAsync(subject, nil)), expected)
	}
}

func TestOptionalHeadersNeverExceedMaxMsgSize(t *testing.T) {
	f := setup(t)
	const maxMsgSize = 400
	c := connect(t, f.server.URL(), usePublishMiddleware(func(ctx context.Context, m *nats.Msg, next nats.PublishFunc) error {
		call, _ := jetstream.PublishCallFromContext(ctx)
		call.MarkHeadersOptional("Trace")
		m.Header.Set("Trace", strings.Repeat("t", 100))
		return next(ctx, m)
	}))
	stream := must(c.js.CreateStream(c.ctx, jetstream.StreamConfig{
		Name: "SMALL", Subjects: []string{"small.*"}, MaxMsgSize: maxMsgSize, AllowAtomicPublish: !testutil.IsServerOlderThan("2.12"),
	}))
	hasTrace := func(ack *jetstream.PubAck) bool {
		return must(stream.GetMsg(c.ctx, ack.Sequence)).Header.Get("Trace") != ""
	}
	require.True(t, hasTrace(must(c.js.Publish(c.ctx, "small.a", nil))))
	require.False(t, hasTrace(must(c.js.Publish(c.ctx, "small.a", make([]byte, maxMsgSize)))))
	tooLarge := make([]byte, maxMsgSize+1)
	require.ErrorIs(t, testutil.ErrorOf(c.js.Publish(c.ctx, "small.a", tooLarge)), jetstream.ErrStreamMessageExceedsMaximum)
	require.ErrorIs(t, testutil.ErrorOf(waitForPubAck(t, must(c.js.PublishAsync("small.a", tooLarge)))), jetstream.ErrStreamMessageExceedsMaximum)

	// Another stream has accepted larger messages, which proves nothing about this one.
	must(waitForPubAck(t, must(c.js.PublishAsync("jobs.a", make([]byte, 10*maxMsgSize)))))
	random := rand.New(rand.NewPCG(1, 2))
	futures := make([]jetstream.PubAckFuture, 200)
	for i := range futures {
		futures[i] = must(c.js.PublishAsync("small."+strconv.Itoa(random.IntN(3)), make([]byte, random.IntN(maxMsgSize+1))))
	}
	require.Equal(t, len(futures), requireAckedInOrder(t, futures))

	if !testutil.IsServerOlderThan("2.12") {
		nearLimit := &nats.Msg{Subject: "small.a", Data: make([]byte, maxMsgSize-120)}
		require.False(t, hasTrace(must(c.js.PublishAtomic(c.ctx, nats.NewMsg("small.a"), nearLimit, nats.NewMsg("small.a")))))
	}
}
