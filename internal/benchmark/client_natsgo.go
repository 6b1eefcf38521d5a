package main

import (
	"context"
	"hash/maphash"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"
)

const natsgoVersion = natsgo.Version

var natsgoLibrary = library{
	connect: func(e endpoint) client { return adaptNatsgo(dialNatsgo(e)) },
	connectJetStream: func(e endpoint) jetStreamClient {
		nc := dialNatsgo(e)
		return adaptJetStream(nc, must(jetstream.New(nc)), func(c jetstream.Consumer) consumerClient {
			return adaptConsumer(c, func(n int) jetstream.PullConsumeOpt { return jetstream.PullMaxBytes(n) })
		})
	},
	connectObjects: func(ctx context.Context, e endpoint) objectClient {
		store := must(must(jetstream.New(dialNatsgo(e))).ObjectStore(ctx, bucketName))
		return adaptObjectStore(ctx, store, func(name string) jetstream.ObjectMeta { return jetstream.ObjectMeta{Name: name} })
	},
}

func dialNatsgo(e endpoint) *natsgo.Conn {
	opts := natsgo.GetDefaultOptions()
	opts.Url, opts.TLSConfig, opts.Secure = e.URL, e.tlsConfig(), e.Certificate != nil
	opts.AsyncErrorCB = func(_ *natsgo.Conn, _ *natsgo.Subscription, err error) { e.handleError(err) }
	opts.ReconnectedCB = func(*natsgo.Conn) { e.handleReconnect() }
	return must(opts.Connect())
}

func adaptNatsgo(nc *natsgo.Conn) client {
	wrap := func(h handler) natsgo.MsgHandler {
		return func(m *natsgo.Msg) { h(m.Subject, m.Header.Get(traceHeader), m.Data, m) }
	}
	return &adapter[natsgo.Msg, *natsgo.Subscription, natsgo.MsgHandler]{
		typedConn: nc,
		wrap:      wrap,
		data:      func(m *natsgo.Msg) []byte { return m.Data },
		fill: func(m *natsgo.Msg, subject string, data []byte, header map[string][]string) {
			m.Subject, m.Data, m.Header = subject, data, header
		},
		startService: func(h func(subject, trace string, data []byte)) func(name, subject string) {
			service := must(micro.AddService(nc, micro.Config{Name: "echo", Version: "1.0.0"}))
			respond := micro.HandlerFunc(func(r micro.Request) {
				h(r.Subject(), r.Headers().Get(traceHeader), r.Data())
				exitOnError(r.Respond(r.Data()))
			})
			return func(name, subject string) {
				exitOnError(service.AddEndpoint(name, respond, micro.WithEndpointSubject(subject)))
			}
		},
		handle: func(mode receiveMode, subject string, h handler) {
			deliver := wrap(h)
			if mode == byWorkers {
				deliver = newHashedPool(deliver)
			}
			must(nc.Subscribe(subject, deliver))
		},
	}
}

// newHashedPool is the usual implementation of ordered workers on nats.go: one
// channel per worker, selected by a hash of the subject.
func newHashedPool(deliver natsgo.MsgHandler) natsgo.MsgHandler {
	var queues [workerCount]chan *natsgo.Msg
	for i := range queues {
		queues[i] = make(chan *natsgo.Msg, 256)
		go deliverAll(queues[i], deliver)
	}
	seed := maphash.MakeSeed()
	return func(m *natsgo.Msg) { queues[maphash.String(seed, m.Subject)%workerCount] <- m }
}
