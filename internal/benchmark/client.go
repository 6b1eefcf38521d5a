package main

import (
	"context"
	"time"
)

// library is nats.go or Mayfly. Its connections have default options, apart from
// what the endpoint needs and an error handler that ends the sample.
type library struct {
	connect          func(endpoint) client
	connectJetStream func(endpoint) jetStreamClient
	connectObjects   func(context.Context, endpoint) objectClient
}

// client is a connection of either library. Its adapter allocates nothing per
// message, and adds the same indirect calls to both.
type client interface {
	commonConn
	// newPublisher returns a function for use by one goroutine. It calls Publish
	// if header is nil, and otherwise PublishMsg.
	newPublisher(header map[string][]string) func(subject string, data []byte) error
	request(subject string, data []byte) (reply []byte)
	subscribe(mode receiveMode, subject string, h handler)
	// addService starts a micro service. Each of its endpoints calls h, and then
	// responds with the request's data.
	addService(h func(subject, trace string, data []byte)) (addEndpoint func(name, subject string))
}

// commonConn is the methods whose signatures name none of a library's own types.
type commonConn interface {
	Publish(subject string, data []byte) error
	Flush() error
	ForceReconnect() error
}

// handler receives a message's subject, the value of its traceHeader and its data.
type handler func(subject, trace string, data []byte, m responder)

type responder interface {
	Respond(data []byte) error
}

// receiveMode selects the API through which messages are received.
type receiveMode int

const (
	byCallback receiveMode = iota
	byNextMsg
	byChannel

	// These use Handle on Mayfly, and equivalent application code on nats.go.
	byHandle
	byBorrow
	byWorkers // workerCount handlers at once, in order for each subject
)

const workerCount = 32

// typedConn is either library's *Conn, given its Msg, *Subscription and MsgHandler.
type typedConn[M, S, H any] interface {
	commonConn
	PublishMsg(*M) error
	Request(string, []byte, time.Duration) (*M, error)
	Subscribe(string, H) (S, error)
	SubscribeSync(string) (S, error)
	ChanSubscribe(string, chan *M) (S, error)
}

type typedSub[M any] interface {
	NextMsg(time.Duration) (*M, error)
}

// adapter implements client for either library. Its function fields do what
// generics cannot express: access to a Msg's fields, and the APIs that differ.
type adapter[M any, S typedSub[M], H ~func(*M)] struct {
	typedConn[M, S, H]
	fill         func(m *M, subject string, data []byte, header map[string][]string)
	data         func(*M) []byte
	wrap         func(handler) H
	handle       func(mode receiveMode, subject string, h handler)
	startService func(h func(subject, trace string, data []byte)) (addEndpoint func(name, subject string))
}

func (a *adapter[M, S, H]) newPublisher(header map[string][]string) func(string, []byte) error {
	if header == nil {
		return a.Publish
	}
	m := new(M)
	return func(subject string, data []byte) error {
		a.fill(m, subject, data, header)
		return a.PublishMsg(m)
	}
}

func (a *adapter[M, S, H]) request(subject string, data []byte) []byte {
	return a.data(must(a.Request(subject, data, sampleTimeout)))
}

func (a *adapter[M, S, H]) addService(h func(subject, trace string, data []byte)) func(name, subject string) {
	return a.startService(h)
}

// subscribe delivers to h until the process exits.
func (a *adapter[M, S, H]) subscribe(mode receiveMode, subject string, h handler) {
	deliver := a.wrap(h)
	switch mode {
	case byCallback:
		must(a.Subscribe(subject, deliver))
	case byNextMsg:
		sub := must(a.SubscribeSync(subject))
		go func() {
			for {
				deliver(must(sub.NextMsg(sampleTimeout)))
			}
		}()
	case byChannel:
		ch := make(chan *M, deepDepth)
		must(a.ChanSubscribe(subject, ch))
		go deliverAll(ch, deliver)
	default:
		a.handle(mode, subject, h)
	}
}

func deliverAll[M any](ch <-chan M, deliver func(M)) {
	for m := range ch {
		deliver(m)
	}
}
