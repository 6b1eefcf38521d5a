package main

import (
	"context"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/micro"
)

var mayflyLibrary = library{
	connect: func(e endpoint) client { return adaptMayfly(dialMayfly(e)) },
	connectJetStream: func(e endpoint) jetStreamClient {
		nc := dialMayfly(e)
		js := must(jetstream.New(nc))
		c := adaptJetStream(nc, js, func(c jetstream.Consumer) consumerClient {
			return adaptConsumer(c, func(n int) jetstream.PullConsumeOpt { return jetstream.PullMaxBytes(n) })
		})
		bucket := must(js.KeyValue(context.Background(), bucketName))
		c.getMany = func(keys []string) func(string) []byte {
			entries := must(bucket.GetMany(context.Background(), keys...))
			return func(key string) []byte { return entries[key].Value() }
		}
		return c
	},
	connectObjects: func(ctx context.Context, e endpoint) objectClient {
		store := must(must(jetstream.New(dialMayfly(e))).ObjectStore(ctx, bucketName))
		c := adaptObjectStore(ctx, store, func(name string) jetstream.ObjectMeta { return jetstream.ObjectMeta{Name: name} })
		c.readAt = func(name string, buf []byte, offset int64) {
			r := must(store.Open(ctx, name))
			must(r.ReadAt(buf, offset))
			exitOnError(r.Close())
		}
		return c
	},
}

func dialMayfly(e endpoint) *nats.Conn {
	opts := nats.GetDefaultOptions()
	opts.Url, opts.TLSConfig, opts.Secure = e.URL, e.tlsConfig(), e.Certificate != nil
	opts.AsyncErrorCB = func(_ *nats.Conn, _ *nats.Subscription, err error) { e.handleError(err) }
	opts.ReconnectedCB = func(*nats.Conn) { e.handleReconnect() }
	return must(opts.Connect())
}

func adaptMayfly(nc *nats.Conn) client {
	return &adapter[nats.Msg, *nats.Subscription, nats.MsgHandler]{
		typedConn: nc,
		wrap: func(h handler) nats.MsgHandler {
			return func(m *nats.Msg) { h(m.Subject, m.Header.Get(traceHeader), m.Data, m) }
		},
		data: func(m *nats.Msg) []byte { return m.Data },
		fill: func(m *nats.Msg, subject string, data []byte, header map[string][]string) {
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
			must(nc.Handle(subject, func(_ context.Context, m *nats.Msg) error {
				h(m.Subject, m.Header.Get(traceHeader), m.Data, m)
				return nil
			}, handleOptions(mode)...))
		},
	}
}

func handleOptions(mode receiveMode) []nats.HandleOption {
	switch mode {
	case byBorrow:
		return []nats.HandleOption{nats.Borrow()}
	case byWorkers:
		return []nats.HandleOption{nats.Workers(workerCount), nats.OrderBy(nats.BySubject)}
	default:
		return nil
	}
}
