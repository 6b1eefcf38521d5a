package main

import (
	"context"
	"log"
)

// jetStreamClient is either library's jetstream package, bound to the stream and
// the buckets that realServer creates.
type jetStreamClient struct {
	flush        func()
	publish      func(message)
	publishAsync func(n int, next func() message) // waits for the acks only at the end
	getConsumer  func(name string) consumerClient

	put      func(key string, value []byte)
	get      func(key string) []byte
	listKeys func() []string
	// getMany calls GetMany, and returns a function that looks up a value in its
	// result. It is nil for nats.go, which has no such method.
	getMany func(keys []string) (lookUp func(key string) []byte)
	// watch starts a watcher on pattern. next returns its next value, and skips the
	// marker that follows the initial values.
	watch func(pattern string) (next func() []byte, stop func())
}

// consumerClient is either library's Consumer.
type consumerClient struct {
	// consume sets PullMaxBytes unless maxBytes is zero. stop returns when the
	// last call of h has.
	consume func(maxBytes int, h deliveryHandler) (stop func())
	// Each of these passes the next n messages to h.
	iterate, fetch func(n int, h deliveryHandler)
}

// deliveryHandler is handler for a JetStream message.
type deliveryHandler func(subject, trace string, data []byte, m acker)

type acker interface {
	Ack() error
	// Reply returns the ack subject.
	Reply() string
}

// adaptJetStream builds a jetStreamClient from either library's JetStream. The two
// have the same methods over distinct types, all of which are inferred from js.
// Type parameters that end in O are option types.
func adaptJetStream[
	JS interface {
		Publish(context.Context, string, []byte, ...PublishO) (Ack, error)
		PublishAsync(string, []byte, ...PublishO) (Future, error)
		PublishAsyncComplete() <-chan struct{}
		Consumer(context.Context, string, string) (Consumer, error)
		KeyValue(context.Context, string) (Bucket, error)
	},
	Bucket interface {
		Put(context.Context, string, []byte) (uint64, error)
		Get(context.Context, string) (Entry, error)
		Watch(context.Context, string, ...WatchO) (Watcher, error)
		Keys(context.Context, ...WatchO) ([]string, error)
	},
	Watcher interface {
		Updates() <-chan Entry
		Stop() error
	},
	Entry interface{ Value() []byte },
	Consumer, Ack, Future, PublishO, WatchO any,
](nc commonConn, js JS, adapt func(Consumer) consumerClient) jetStreamClient {
	ctx := context.Background()
	bucket := must(js.KeyValue(ctx, bucketName))
	return jetStreamClient{
		flush:   func() { exitOnError(nc.Flush()) },
		publish: func(m message) { must(js.Publish(ctx, m.subject, m.data)) },
		publishAsync: func(n int, next func() message) {
			for range n {
				m := next()
				must(js.PublishAsync(m.subject, m.data))
			}
			<-js.PublishAsyncComplete()
		},
		getConsumer: func(name string) consumerClient { return adapt(must(js.Consumer(ctx, streamName, name))) },
		put:         func(key string, value []byte) { must(bucket.Put(ctx, key, value)) },
		get:         func(key string) []byte { return must(bucket.Get(ctx, key)).Value() },
		listKeys:    func() []string { return must(bucket.Keys(ctx)) },
		watch: func(pattern string) (func() []byte, func()) {
			watcher := must(bucket.Watch(ctx, pattern))
			updates := watcher.Updates()
			next := func() []byte {
				for entry := range updates {
					if any(entry) != nil {
						return entry.Value()
					}
				}
				log.Fatalf("the watcher on %q ended", pattern)
				return nil
			}
			return next, func() { exitOnError(watcher.Stop()) }
		},
	}
}

// adaptConsumer is adaptJetStream for a Consumer. newMaxBytes returns the
// library's PullMaxBytes option.
func adaptConsumer[
	Consumer interface {
		Consume(Handler, ...ConsumeO) (ConsumeContext, error)
		Messages(...MessagesO) (Iterator, error)
		Fetch(int, ...FetchO) (Batch, error)
	},
	ConsumeContext interface {
		Stop()
		Closed() <-chan struct{}
	},
	Iterator interface {
		Next(...NextO) (Msg, error)
		Stop()
	},
	Batch interface {
		Messages() <-chan Msg
		Error() error
	},
	Msg interface {
		acker
		Subject() string
		Headers() Header
		Data() []byte
	},
	Header interface{ Get(string) string },
	Handler ~func(Msg),
	ConsumeO, MessagesO, NextO, FetchO any,
](consumer Consumer, newMaxBytes func(int) ConsumeO) consumerClient {
	deliver := func(h deliveryHandler, m Msg) { h(m.Subject(), m.Headers().Get(traceHeader), m.Data(), m) }
	return consumerClient{
		consume: func(maxBytes int, h deliveryHandler) func() {
			var opts []ConsumeO
			if maxBytes > 0 {
				opts = append(opts, newMaxBytes(maxBytes))
			}
			consumeContext := must(consumer.Consume(func(m Msg) { deliver(h, m) }, opts...))
			return func() {
				closed := consumeContext.Closed()
				consumeContext.Stop()
				<-closed
			}
		},
		iterate: func(n int, h deliveryHandler) {
			messages := must(consumer.Messages())
			defer messages.Stop()
			for range n {
				deliver(h, must(messages.Next()))
			}
		},
		fetch: func(n int, h deliveryHandler) {
			batch, count := must(consumer.Fetch(n)), 0
			for m := range batch.Messages() {
				deliver(h, m)
				count++
			}
			exitOnError(batch.Error())
			verifyCount("messages fetched", count, n)
		},
	}
}
