package main

import (
	"context"
	"strconv"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/mayfly-go/nats/natstest"
)

// The resources that realServer creates when JetStream is enabled. They use memory
// storage, since disk I/O is not part of a client's cost.
const (
	streamName = "ORDERS"
	bucketName = "prices"
)

func formatConsumerName(index int) string { return "billing-" + strconv.Itoa(index) }

// realServer is nats-server. With JetStream it also populates and inspects the
// stream and the buckets, which keeps that work out of the sample's process.
type realServer struct {
	server   *natstest.Server
	js       jetstream.JetStream
	consumer jetstream.Consumer // the first
	objects  jetstream.ObjectStore
	traffic  traffic
	nextMsg  func() message
}

func startRealServer(spec peerSpec) (peerBackend, endpoint) {
	p := &realServer{server: must(natstest.Start(func(o *server.Options) {
		o.JetStream = spec.JetStream
		o.DisableShortFirstPing = true // a bare socket would count a PING as message bytes
		o.PingInterval = time.Hour
	}))}
	if spec.JetStream {
		p.provision(spec)
	}
	if spec.RoundTrip > 0 {
		return p, endpoint{URL: startDelayProxy(p.server.URL(), spec.RoundTrip)}
	}
	return p, endpoint{URL: p.server.URL()}
}

func (p *realServer) provision(spec peerSpec) {
	ctx := context.Background()
	p.js = must(jetstream.New(must(natsgo.Connect(p.server.URL()))))
	stream := must(p.js.CreateStream(ctx, jetstream.StreamConfig{
		Name: streamName, Subjects: []string{wildcardSubject}, Storage: jetstream.MemoryStorage,
	}))
	config := jetstream.ConsumerConfig{AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: spec.MaxAckPending}
	if spec.AckAll {
		config.AckPolicy = jetstream.AckAllPolicy
	}
	for i := range max(spec.Consumers, 1) {
		config.Durable = formatConsumerName(i)
		must(stream.CreateConsumer(ctx, config))
	}
	p.consumer = must(stream.Consumer(ctx, formatConsumerName(0)))
	must(p.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: bucketName, Storage: jetstream.MemoryStorage}))
	p.objects = must(p.js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: bucketName, Storage: jetstream.MemoryStorage}))
	p.traffic, p.nextMsg = spec.Traffic, spec.Traffic.iterateCycle()
}

// maxUnackedBytes keeps the peer's publishes well below the size at which the
// server drops messages from a stream's input queue.
const maxUnackedBytes = 16 * miB

func (p *realServer) execute(c command) {
	var unackedBytes int
	for range c.Send {
		m := p.nextMsg()
		msg := &natsgo.Msg{Subject: m.subject, Header: p.traffic.newHeader(m.subject), Data: m.data}
		must(p.js.PublishMsgAsync(msg, jetstream.WithStallWait(sampleTimeout)))
		if unackedBytes += len(m.data); unackedBytes >= maxUnackedBytes {
			<-p.js.PublishAsyncComplete()
			unackedBytes = 0
		}
	}
	data := newPayload(valueSize)
	for _, key := range newKeyNames(c.Keys) {
		must(p.js.PublishAsync("$KV."+bucketName+"."+key, data, jetstream.WithStallWait(sampleTimeout)))
	}
	<-p.js.PublishAsyncComplete()
	if c.ObjectSize > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), sampleTimeout)
		defer cancel()
		must(p.objects.Put(ctx, jetstream.ObjectMeta{Name: formatObjectName(c.ObjectSize)}, newObjectReader(c.ObjectSize)))
	}
	// The server applies acks asynchronously, and has no event for completion.
	for start := time.Now(); c.WaitForAcks && p.consumerInfo().NumAckPending > 0 && time.Since(start) < sampleTimeout; {
		time.Sleep(time.Millisecond)
	}
}

func (p *realServer) consumerInfo() *jetstream.ConsumerInfo {
	return must(p.consumer.Info(context.Background()))
}

func (p *realServer) counts() counts {
	stored := func(stream string) int {
		return int(must(p.js.Stream(context.Background(), stream)).CachedInfo().State.LastSeq)
	}
	var objectBytes int
	if stored("OBJ_"+bucketName) > 0 { // List fails on an empty bucket
		for _, info := range must(p.objects.List(context.Background())) {
			objectBytes += int(info.Size)
		}
	}
	return counts{
		Published: stored(streamName), Puts: stored("KV_" + bucketName),
		AckFloor: int(p.consumerInfo().AckFloor.Stream), ObjectBytes: objectBytes,
	}
}

func (p *realServer) close() { p.server.Close() }
