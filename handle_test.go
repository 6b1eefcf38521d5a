package nats_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

func noopHandler(context.Context, *nats.Msg) error { return nil }

func toHandlerFunc(callback nats.MsgHandler) nats.HandlerFunc {
	return func(_ context.Context, m *nats.Msg) error {
		callback(m)
		return nil
	}
}

// openAndDrain opens the gate, drains sub, and returns the numbers of the
// messages left in g.entered.
func (g *gate) openAndDrain(t *testing.T, sub *nats.Subscription) (numbers []int) {
	g.open()
	require.NoError(t, sub.DrainWithContext(t.Context()))
	for len(g.entered) > 0 {
		numbers = append(numbers, parseNumber(<-g.entered))
	}
	return numbers
}

func TestHandleRejectsInvalidOptions(t *testing.T) {
	nc := natstest.Connect(t)
	for expected, opts := range map[string][]nats.HandleOption{
		"Workers: n must be at least 1":           {nats.Workers(0)},
		"OrderBy: key must not be nil":            {nats.OrderBy(nil)},
		"KeepLatest: key must not be nil":         {nats.KeepLatest(nil)},
		"OnDrop: f must not be nil":               {nats.OnDrop(nil)},
		"Limits: msgs and bytes must not be zero": {nats.Limits(0, 1)},
		"given twice":                             {nats.OrderBy(nats.BySubject), nats.OrderBy(nats.BySubject)},
		"DropOldest needs":                        {nats.DropOldest(), nats.Limits(-1, -1)},
		"does not take":                           {nil},
	} {
		_, err := nc.Handle("n", noopHandler, opts...)
		assert.ErrorIs(t, err, nats.ErrInvalidArg)
		assert.ErrorContains(t, err, expected)
	}
	assert.Zero(t, nc.NumSubscriptions())
}

func TestHandleReportsErrorAndCancelsContext(t *testing.T) {
	nc, handlerErr := connectToNewServer(t), errors.New("handler failed")
	contexts := make(chan context.Context, 1)
	sub := testutil.Must(nc.Handle("n", func(ctx context.Context, _ *nats.Msg) error {
		contexts <- ctx
		return handlerErr
	}))
	publishAndFlush(t, nc.Conn, "n", 1)
	assert.Equal(t, asyncError{sub, handlerErr}, testutil.Receive(t, nc.asyncErrors))
	ctx := <-contexts
	assert.NoError(t, ctx.Err())
	require.NoError(t, sub.Unsubscribe())
	assert.Error(t, ctx.Err())
}

func TestWorkersSetsConcurrency(t *testing.T) {
	nc, g := connectToNewServer(t), newGate(t)
	sub := testutil.Must(nc.Handle("n", toHandlerFunc(g.block), nats.Workers(32)))
	publishAndFlush(t, nc.Conn, "n", 100)
	for range 32 {
		testutil.Receive(t, g.entered)
	}
	assert.Equal(t, 68, sub.Stats().PendingMsgs)
	assert.Len(t, g.openAndDrain(t, sub), 68)
}

func TestOrderByWithBlockedKey(t *testing.T) {
	const keyCount, msgsPerKey = 20, 200
	nc, g := connectToNewServer(t), newGate(t)
	var handled sync.WaitGroup
	handled.Add(keyCount * msgsPerKey)
	var expected [keyCount]int // unsynchronized, so that the race detector reports concurrent handlers of one key
	sub := testutil.Must(nc.Handle("k.*", toHandlerFunc(func(m *nats.Msg) {
		if m.Subject == "k.blocked" {
			g.block(m)
			return
		}
		key := testutil.Must(strconv.Atoi(m.Subject[2:]))
		assert.Equal(t, expected[key], parseNumber(m))
		expected[key]++
		handled.Done()
	}), nats.Workers(3), nats.OrderBy(nats.BySubject)))
	for i := range msgsPerKey {
		publishNumbers(t, nc.Conn, "k.blocked", i, i+1)
		for key := range keyCount {
			publishNumbers(t, nc.Conn, fmt.Sprint("k.", key), i, i+1)
		}
	}
	handled.Wait()
	assert.Equal(t, msgsPerKey-1, sub.Stats().PendingMsgs)
	assert.IsIncreasing(t, g.openAndDrain(t, sub))
}

func TestDropOldestEvictsAndCallsOnDrop(t *testing.T) {
	nc, g := connectToNewServer(t), newGate(t)
	var dropped []int
	sub := testutil.Must(nc.Handle("n", toHandlerFunc(g.block), nats.Limits(3, -1), nats.DropOldest(),
		nats.OnDrop(func(m *nats.Msg) { dropped = append(dropped, parseNumber(m)) })))
	g.blockHandler(t, nc.Conn, "n")
	publishAndFlush(t, nc.Conn, "n", 7)
	assert.Equal(t, []int{4, 5, 6}, g.openAndDrain(t, sub))
	assert.Equal(t, []int{0, 1, 2, 3}, dropped, "Drain must wait for OnDrop")
	assert.Equal(t, asyncError{sub, nats.ErrSlowConsumer}, testutil.Receive(t, nc.asyncErrors))
}

func TestKeepLatestReplacesWithoutError(t *testing.T) {
	nc, g := connectToNewServer(t), newGate(t)
	sub := testutil.Must(nc.Handle("k.*", toHandlerFunc(g.block), nats.KeepLatest(nats.BySubject), nats.Limits(2, -1)))
	g.blockHandler(t, nc.Conn, "k.a")
	publishNumbers(t, nc.Conn, "k.b", 0, 100)
	publishNumbers(t, nc.Conn, "k.a", 100, 200)
	testutil.WaitUntil(t, "all older messages are replaced", func() bool { return testutil.Must(sub.Dropped()) == 198 })
	assert.Equal(t, []int{99, 199}, g.openAndDrain(t, sub))
	nc.Close()
	testutil.Receive(t, nc.closed)
	assert.Empty(t, nc.asyncErrors)
}

func TestOrderByAndOnDropDoNotBlockReadLoop(t *testing.T) {
	nc, g := connectToNewServer(t), newGate(t)
	keyed := testutil.Must(nc.Handle("n", noopHandler, nats.Workers(2), nats.OrderBy(func(m *nats.Msg) string {
		g.block(m)
		return ""
	})))
	full := testutil.Must(nc.Handle("n", toHandlerFunc(g.block), nats.Limits(1, -1), nats.OnDrop(g.block)))
	publishAndFlush(t, nc.Conn, "n", 1000)
	assert.Equal(t, 1000, keyed.Stats().PendingMsgs)
	assert.GreaterOrEqual(t, testutil.Must(full.Dropped()), 998)
}

func TestOrderByWithPanickingKeyFunction(t *testing.T) {
	nc, g := connectToNewServer(t), newGate(t)
	sub := testutil.Must(nc.Handle("n", toHandlerFunc(g.block), nats.Workers(2), nats.OrderBy(func(m *nats.Msg) string {
		if parseNumber(m) == 1 {
			panic("no key")
		}
		return ""
	})))
	publishAndFlush(t, nc.Conn, "n", 3)
	assert.Equal(t, []int{0, 2}, g.openAndDrain(t, sub))
	assert.Equal(t, 1, testutil.Must(sub.Dropped()))
	assert.ErrorContains(t, testutil.Receive(t, nc.asyncErrors).err, "no key")
}

func TestBorrowReusesMessagesButNeverStrings(t *testing.T) {
	const total = 3000
	nc := connectToNewServer(t)
	makeMsg := func(i int) *nats.Msg {
		m := &nats.Msg{Subject: fmt.Sprint("b.", i%7), Data: []byte(strings.Repeat(" ", i%300) + strconv.Itoa(i))}
		if i%3 == 0 {
			m.Reply, m.Header = fmt.Sprint("r.", i), nats.Header{fmt.Sprint("H", i%5): {strconv.Itoa(i), "again"}}
		}
		return m
	}
	var clones []*nats.Msg
	var subjects []string
	distinct := map[*nats.Msg]bool{}
	sub := testutil.Must(nc.Handle("b.*", toHandlerFunc(func(m *nats.Msg) {
		clones, subjects, distinct[m] = append(clones, m.Clone()), append(subjects, m.Subject), true
		m.Data = append(m.Data, "appended"...)
	}), nats.Borrow()))
	for i := range total {
		require.NoError(t, nc.PublishMsg(makeMsg(i)))
		if i%100 == 0 {
			require.NoError(t, nc.Flush())
		}
	}
	require.NoError(t, sub.DrainWithContext(t.Context()))
	for i := range total {
		require.True(t, makeMsg(i).Equal(clones[i]), "message %d", i)
		require.Equal(t, makeMsg(i).Subject, subjects[i])
	}
	assert.Less(t, len(distinct), total)
}

func TestMiddlewareWrapsCallsAndHandlersInOrder(t *testing.T) {
	var handled, ended atomic.Int32
	newTaggingMiddleware := func(name string) nats.Middleware {
		return nats.Middleware{
			Publish: func(_ *nats.Conn, next nats.PublishFunc) nats.PublishFunc {
				return func(ctx context.Context, m *nats.Msg) error {
					m.Header.Add("Via", "publish "+name)
					return next(ctx, m)
				}
			},
			Request: func(_ *nats.Conn, next nats.RequestFunc) nats.RequestFunc {
				return func(ctx context.Context, m *nats.Msg) (*nats.Msg, error) {
					m.Header.Add("Via", "request "+name)
					return next(ctx, m)
				}
			},
			Handle: func(_ *nats.Subscription, next nats.HandlerFunc) nats.HandlerFunc {
				return func(ctx context.Context, m *nats.Msg) error {
					handled.Add(1)
					m.Header.Add("Via", "handle "+name)
					return next(ctx, m)
				}
			},
			Subscribed: func(*nats.Subscription) func() { return func() { ended.Add(1) } },
		}
	}
	nc := connectToNewServer(t, nats.Use(newTaggingMiddleware("a")), nats.Use(newTaggingMiddleware("b"), nats.Middleware{}))
	testutil.Must(nc.Subscribe("echo", func(m *nats.Msg) { assert.NoError(t, m.RespondMsg(&nats.Msg{Header: m.Header})) }))

	callerValues := append(make([]string, 0, 8), "caller")
	request := &nats.Msg{Subject: "echo", Header: nats.Header{"Via": callerValues}}
	assert.Equal(t, []string{"caller", "request a", "request b", "handle a", "handle b", "publish a", "publish b"},
		testutil.Must(nc.RequestMsg(request, testutil.Timeout)).Header.Values("Via"))
	assert.Equal(t, []string{"caller", ""}, callerValues[:2], "the caller's header must not be modified")

	subscribeAndFlush(t, nc.Conn, "silent")
	_, err := nc.Request("silent", nil, 1)
	assert.Equal(t, nats.ErrTimeout, err)
	nc.Close()
	testutil.WaitUntil(t, "both middlewares are notified of both closed subscriptions", func() bool { return ended.Load() == 4 })
	assert.EqualValues(t, 2, handled.Load())
}

func TestRespondWithContextPassesContextToMiddleware(t *testing.T) {
	type key struct{}
	seen := make(chan any, 1)
	nc := connectToNewServer(t, nats.Use(nats.Middleware{Publish: func(_ *nats.Conn, next nats.PublishFunc) nats.PublishFunc {
		return func(ctx context.Context, m *nats.Msg) error {
			testutil.TrySend(seen, ctx.Value(key{}))
			return next(ctx, m)
		}
	}}))
	testutil.Must(nc.Handle("echo", func(ctx context.Context, m *nats.Msg) error {
		return m.RespondWithContext(context.WithValue(ctx, key{}, "handler's"), m.Data)
	}))
	assert.Equal(t, "hello", string(testutil.Must(nc.Request("echo", []byte("hello"), testutil.Timeout)).Data))
	assert.Equal(t, "handler's", testutil.Receive(t, seen))
}
