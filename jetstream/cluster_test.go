package jetstream_test

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

// payloadCounter counts how often each payload was seen.
type payloadCounter struct {
	mu   sync.Mutex
	seen map[string]int
}

func (c *payloadCounter) add(data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.seen == nil {
		c.seen = map[string]int{}
	}
	c.seen[string(data)]++
}

func (c *payloadCounter) waitForDistinct(t *testing.T, distinct int) {
	t.Helper()
	require.Eventually(t, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return len(c.seen) >= distinct
	}, 3*testutil.Timeout, 5*time.Millisecond)
}

// electLeader asks for node to lead a stream or consumer, until it has caught up
// enough to do so. Kind is STREAM or CONSUMER, and name is as in API subjects.
func (c *client) electLeader(node, kind, name string) {
	c.t.Helper()
	require.Eventually(c.t, func() bool {
		var info struct{ Cluster jetstream.ClusterInfo }
		reply, err := c.nc.Request(jetstream.DefaultAPIPrefix+kind+".INFO."+name, nil, time.Second)
		if err == nil && json.Unmarshal(reply.Data, &info) == nil && info.Cluster.Leader == node {
			return true
		}
		if slices.ContainsFunc(info.Cluster.Replicas, func(p *jetstream.PeerInfo) bool { return p.Name == node && p.Current }) {
			body := []byte(`{"placement":{"preferred":"` + node + `"}}`)
			if testutil.IsServerOlderThan("2.11") { // Any other node may win.
				body = nil
			}
			_, _ = c.nc.Request(jetstream.DefaultAPIPrefix+kind+".LEADER.STEPDOWN."+name, body, time.Second)
		}
		return false
	}, 3*testutil.Timeout, 50*time.Millisecond, "%s leads %s", node, name)
}

// createReplicatedStream creates JOBS, once the cluster's leader sees all three nodes.
func (c *client) createReplicatedStream(storage jetstream.StorageType) {
	c.t.Helper()
	testutil.WaitUntil(c.t, "the stream is created", func() bool {
		_, err := c.js.CreateStream(c.ctx, jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"jobs.>"}, Replicas: 3, Storage: storage})
		return err == nil
	})
}

func TestLeaderKilledUnderLoad(t *testing.T) {
	t.Parallel()
	const total = 3000
	var options []*server.Options
	cluster := natstest.RunCluster(t, natstest.JetStream(), func(o *server.Options) { options = append(options, o) })
	// One client will lose its server, and the other only its leader.
	killedNode, remote := cluster.Servers[0], connect(t, cluster.Servers[1].URL())
	remote.createReplicatedStream(jetstream.FileStorage)
	remote.createConsumer(jetstream.ConsumerConfig{AckWait: 2 * time.Second})
	kill := moveToProcess(t, killedNode, options[0])
	remote.electLeader(options[0].ServerName, "STREAM", "JOBS")
	remote.electLeader(options[0].ServerName, "CONSUMER", "JOBS.workers")
	local := connect(t, killedNode.URL())

	var acked, handled, ordered payloadCounter
	for _, c := range []*client{local, remote} {
		must(must(c.js.Consumer(c.ctx, "JOBS", "workers")).Handle(func(_ context.Context, m jetstream.Msg) error {
			handled.add(m.Data())
			return nil
		}, nats.Workers(4), jetstream.PullHeartbeat(time.Second)))
	}
	var last uint64
	must(remote.createOrdered(jetstream.OrderedConsumerConfig{}).Consume(func(m jetstream.Msg) {
		last++
		assert.Equal(t, last, getStreamSeq(m))
		ordered.add(m.Data())
	}, jetstream.PullHeartbeat(time.Second)))

	var publishers sync.WaitGroup
	defer publishers.Wait()
	for i, c := range []*client{local, remote} {
		js := must(jetstream.New(c.nc, jetstream.WithPublishAsyncTimeout(time.Second)))
		publishers.Go(func() {
			var unacked []string
			for n := i; n < total; n += 2 {
				unacked = append(unacked, strconv.Itoa(n))
			}
			for len(unacked) > 0 && c.ctx.Err() == nil {
				var futures []jetstream.PubAckFuture
				for _, id := range unacked[:min(len(unacked), 50)] {
					futures = append(futures, must(js.PublishAsync("jobs.a", []byte(id), jetstream.WithMsgID(id))))
				}
				unacked = unacked[len(futures):]
				for _, future := range futures {
					select {
					case <-future.Ok():
						acked.add(future.Msg().Data)
					case err := <-future.Err():
						assert.NotErrorIs(t, err, jetstream.ErrInvalidJSAck)
						unacked = append(unacked, string(future.Msg().Data))
					}
				}
			}
		})
	}
	handled.waitForDistinct(t, total/10)
	kill()

	acked.waitForDistinct(t, total)
	handled.waitForDistinct(t, total)
	ordered.waitForDistinct(t, total)
	require.EqualValues(t, total, must(must(remote.js.Stream(remote.ctx, "JOBS")).Info(remote.ctx)).State.Msgs)
}
