package jetstream_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
)

// startHungKey stores n numbered messages of one key, and handles them with the
// given options and a handler that hangs on that key until release.
func startHungKey(f *fixture, n int, opts ...nats.HandleOption) (c jetstream.Consumer, handled <-chan jetstream.Msg, release func()) {
	f.publishNumbers(n)
	c = f.createConsumer(jetstream.ConsumerConfig{AckWait: 200 * time.Millisecond})
	hung, release := testutil.NewGate(f.t)
	handled, work := captureMsgs()
	running := must(c.Handle(func(_ context.Context, m jetstream.Msg) error {
		if m.Subject() == "jobs.a" {
			<-hung
		}
		work(m)
		return nil
	}, append(opts, nats.Workers(2), nats.OrderBy(nats.BySubject), jetstream.MaxExtension(100*time.Millisecond))...))
	f.t.Cleanup(running.Stop)
	return c, handled, release
}

func TestOrderByWithHungKeyServesOtherKeys(t *testing.T) {
	f := setup(t)
	c, handled, release := startHungKey(f, 10)
	for _, deliveries := range []uint64{0, 60} { // Redeliveries must not use up the prefetch.
		f.waitForInfo(c, "redeliveries", func(i *jetstream.ConsumerInfo) bool { return i.Delivered.Consumer >= deliveries })
		f.publishString("jobs.other", "")
		require.Equal(t, "jobs.other", testutil.Receive(t, handled).Subject())
	}

	release()
	for next := 1; next <= 10; {
		if m := testutil.Receive(t, handled); m.Subject() == "jobs.a" {
			require.Equal(t, strconv.Itoa(next), string(m.Data()))
			next++
		}
	}
	f.waitUntilAcked(c)
}

func TestOrderByWithHungKeyKeepsPrefetchLimit(t *testing.T) {
	t.Parallel()
	const running, prefetched = 1, 4
	for name, prefetch := range map[string]nats.HandleOption{
		"messages": jetstream.PullMaxMessages(prefetched),
		"bytes":    jetstream.PullMaxBytes(prefetched * 60), // a little over each message's size
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			c, _, release := startHungKey(f, 100, prefetch)
			f.waitForInfo(c, "a prefetch", func(i *jetstream.ConsumerInfo) bool { return i.Delivered.Stream > running })
			require.Never(t, func() bool { // for ten rounds of expiry, in each of which an unbounded reader takes more
				info, err := c.Info(f.ctx)
				return err == nil && info.Delivered.Stream > running+prefetched
			}, 2*time.Second, 200*time.Millisecond)
			release()
			f.waitUntilAcked(c)
		})
	}
}
