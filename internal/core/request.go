package core

import (
	"strings"
	"sync"
	"sync/atomic"

	"github.com/mayfly-go/nats/internal/requestmux"
	"github.com/mayfly-go/nats/internal/wire"
	"github.com/mayfly-go/nats/internal/writer"
)

// SendRequest publishes a request without waiting for its reply. Unless it
// fails, r gets exactly one call, or else CancelRequest returns true.
func (c *Conn) SendRequest(subject string, header map[string][]string, data []byte, r requestmux.Receiver,
	opts *writer.PublishOptions,
) (token uint64, err error) {
	token, err = c.inbox.addRequest(requestmux.Request{Subject: subject, Receiver: r})
	if err != nil {
		return 0, err
	}
	err = c.Publish(&wire.Pub{Subject: subject, Reply: c.inbox.prefix, Token: token, Data: data}, header, opts)
	if err != nil && c.inbox.requests.Remove(token) {
		return 0, err
	}
	return token, nil
}

// ExpectReplies makes r receive every reply to the returned subject until
// CancelRequest. The caller publishes the request, to subject.
func (c *Conn) ExpectReplies(subject string, r requestmux.Receiver) (token uint64, reply string, err error) {
	token, err = c.inbox.addRequest(requestmux.Request{Subject: subject, Receiver: r, AllowMany: true})
	return token, requestmux.FormatSubject(c.inbox.prefix, token), err
}

// CancelRequest removes a request, and reports whether it was still waiting. If
// its write has not begun, it is never sent.
func (c *Conn) CancelRequest(token uint64) bool {
	wasWaiting := c.inbox.requests.Remove(token)
	if wasWaiting {
		c.writer.Recall(token)
	}
	return wasWaiting
}

// NewReplySubject returns a unique subject under the request inbox.
func (c *Conn) NewReplySubject() string {
	return requestmux.FormatSubject(c.inbox.prefix, requestmux.NewToken())
}

// RequestCount is the number of requests that wait for a reply.
func (c *Conn) RequestCount() int { return c.inbox.requests.Len() }

// inbox is the Receiver of the one wildcard subscription on which all replies
// arrive. The last token of a reply's subject identifies its request.
type inbox struct {
	prefix   string // ends in a dot
	subs     *registry
	events   *events
	requests requestmux.Table

	subscribeMu  sync.Mutex
	isSubscribed atomic.Bool // false until the first request, and after a rejection
}

func (in *inbox) addRequest(r requestmux.Request) (token uint64, err error) {
	// In this order, a rejection either fails the request or makes it subscribe again.
	token, err = in.requests.Add(r)
	if err != nil || in.isSubscribed.Load() {
		return token, err
	}
	// If the request is no longer in the table, its Receiver has the error.
	if err := in.subscribe(); err != nil && in.requests.Remove(token) {
		return 0, err
	}
	return token, nil
}

func (in *inbox) subscribe() error {
	in.subscribeMu.Lock()
	defer in.subscribeMu.Unlock()
	if in.isSubscribed.Load() {
		return nil
	}
	err := in.subs.add(new(Subscription), in.prefix+"*", "", in)
	in.isSubscribed.Store(err == nil)
	return err
}

// Receive passes a reply to its request, if that still waits.
func (in *inbox) Receive(f *wire.Frame) {
	if request, found := in.requests.Claim(wire.ParseToken(f.Subject)); found {
		request.Receiver.HandleReply(f)
	}
}

// HandleRejection fails every request, since no reply can arrive.
func (in *inbox) HandleRejection(err error) {
	in.subscribeMu.Lock()
	in.isSubscribed.Store(false)
	in.subscribeMu.Unlock()
	in.events.ReportError(err)
	in.requests.FailAll(err)
}

// failBySubject fails the requests to a subject that the server has denied. It
// reports whether the denial is accounted for by a request that has failed.
func (in *inbox) failBySubject(subject string, err error, expectedDenials map[string]int) (isRequest bool) {
	count := expectedDenials[subject]
	count += in.requests.Fail(err, func(_ uint64, requestSubject string) bool { return requestSubject == subject })
	if count > 1 {
		expectedDenials[subject] = count - 1
	} else {
		delete(expectedDenials, subject)
	}
	return count > 0
}

// failByReply fails the request whose reply subject is reply, and reports whether there was one.
func (in *inbox) failByReply(reply string, err error) (isRequest bool) {
	denied := wire.ParseToken([]byte(reply))
	return strings.HasPrefix(reply, in.prefix) && in.requests.Fail(err, func(token uint64, _ string) bool { return token == denied }) > 0
}
