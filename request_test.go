package nats_test

import (
	"context"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/natstest"
)

func TestRequestSharesOneInboxAcrossGoroutines(t *testing.T) {
	nc := connectToNewServer(t, nats.CustomInboxPrefix("my.inbox"))
	testutil.Must(nc.Subscribe("echo", func(m *nats.Msg) {
		assert.True(t, strings.HasPrefix(m.Reply, "my.inbox."))
		assert.NoError(t, m.RespondMsg(m.Clone()))
	}))
	assert.Equal(t, 1, nc.NumSubscriptions())
	var callers sync.WaitGroup
	for caller := range 32 {
		callers.Go(func() {
			for i := range 50 {
				m := &nats.Msg{Subject: "echo", Header: nats.Header{"Caller": {strconv.Itoa(caller)}}, Data: []byte(strconv.Itoa(i))}
				reply := testutil.Must(nc.RequestMsgWithContext(context.Background(), m))
				assert.Equal(t, m.Header, reply.Header)
				assert.Equal(t, m.Data, reply.Data)
			}
		})
	}
	callers.Wait()
	assert.Equal(t, 2, nc.NumSubscriptions())
	assert.NotEqual(t, nc.NewRespInbox(), nc.NewRespInbox())
}

func TestRequestReturnsFirstReply(t *testing.T) {
	nc := connectToNewServer(t)
	testutil.Must(nc.Subscribe("twice", func(m *nats.Msg) {
		assert.NoError(t, m.Respond(m.Data))
		assert.NoError(t, m.Respond([]byte("-1")))
	}))
	for i := range 100 {
		require.Equal(t, i, parseNumber(testutil.Must(nc.Request("twice", []byte(strconv.Itoa(i)), testutil.Timeout))))
	}
	require.NoError(t, nc.Drain()) // The last handler has its second reply still to send.
}

func TestRequestReleasesStateOnFailure(t *testing.T) {
	nc := connectToNewServer(t)
	silent := subscribeAndFlush(t, nc.Conn, "silent")

	_, err := nc.Request("nobody", nil, time.Hour)
	assert.Equal(t, nats.ErrNoResponders, err)
	_, err = nc.RequestMsg(nats.NewMsg("silent"), time.Millisecond)
	assert.Equal(t, nats.ErrTimeout, err)
	late := testutil.Must(silent.NextMsg(testutil.Timeout))
	_, err = nc.Request("silent", make([]byte, 2<<20), time.Hour)
	assert.Equal(t, nats.ErrMaxPayload, err)

	startRequest := func(ctx context.Context) <-chan error {
		result := testutil.RunAsync(func() error {
			_, err := nc.RequestWithContext(ctx, "silent", nil)
			return err
		})
		testutil.Must(silent.NextMsg(testutil.Timeout))
		return result
	}
	ctx, cancel := context.WithCancel(t.Context())
	canceled := startRequest(ctx)
	require.NoError(t, late.Respond(nil)) // It must not complete another request.
	require.NoError(t, nc.Flush())
	cancel()
	assert.Equal(t, context.Canceled, testutil.Receive(t, canceled))
	assert.Zero(t, nats.CountWaitingRequests(nc.Conn))

	closed := startRequest(t.Context())
	nc.Close()
	assert.Equal(t, nats.ErrConnectionClosed, testutil.Receive(t, closed))
	_, err = nc.Request("silent", nil, time.Hour)
	assert.Equal(t, nats.ErrConnectionClosed, err)
}

func TestRequestAcrossReconnect(t *testing.T) {
	nc, link, srv := connectThroughLink(t)
	requests := subscribeAndFlush(t, srv.Connect(t), "slow")
	reply := testutil.RunAsync(func() *nats.Msg { return testutil.Must(nc.Request("slow", nil, testutil.Timeout)) })
	request := testutil.Must(requests.NextMsg(testutil.Timeout))
	nc.disconnect(t, link)
	link.Restore()
	testutil.Receive(t, nc.reconnected)
	testutil.Must(nc.RTT())
	require.NoError(t, request.Respond([]byte("7")))
	assert.Equal(t, 7, parseNumber(testutil.Receive(t, reply)))
}

func TestRequestFailsImmediatelyOnPermissionViolation(t *testing.T) {
	file := filepath.Join(t.TempDir(), "server.conf")
	writeDenyList := func(subjects string) {
		require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, "listen: \"127.0.0.1:-1\"\n"+denyListConfig, subjects), 0o600))
	}
	writeDenyList(`"_INBOX.>"`)
	srv := natstest.Run(t, func(o *server.Options) {
		*o = *testutil.Must(server.ProcessConfigFile(file))
		o.NoSigs = true
	})
	nc := connectRecorded(t, srv.URL(), nats.UserInfo("u", "p"))
	serveEcho(t, nc.Conn, "echo")
	for range 2 {
		_, err := nc.Request("echo", nil, time.Hour)
		assert.ErrorIs(t, err, nats.ErrPermissionViolation)
	}

	// A reload removes the deny rule, and the next request subscribes again.
	reload := func(subjects string) {
		writeDenyList(subjects)
		require.NoError(t, srv.NATS().Reload())
	}
	reload(`"none"`)
	testutil.Must(nc.Request("echo", nil, testutil.Timeout))
	_, err := nc.Request("secret.x", nil, time.Hour)
	assert.ErrorIs(t, err, nats.ErrPermissionViolation)
	assert.Zero(t, nats.CountWaitingRequests(nc.Conn))

	// Another reload revokes a subscription that was allowed.
	revoked := subscribeAndFlush(t, nc.Conn, "revoked")
	reload(`"revoked"`)
	_, err = revoked.NextMsg(testutil.Timeout)
	assert.ErrorIs(t, err, nats.ErrPermissionViolation)
}

func collectReplies(replies iter.Seq2[*nats.Msg, error]) (numbers []int, errs []error) {
	for m, err := range replies {
		if err != nil {
			errs = append(errs, err)
		} else {
			numbers = append(numbers, parseNumber(m))
		}
	}
	return numbers, errs
}

func TestRequestManyTerminationConditions(t *testing.T) {
	nc := connectToNewServer(t)
	subscribeAndFlush(t, nc.Conn, "silent")
	testutil.Must(nc.Subscribe("three", func(m *nats.Msg) { publishNumbers(t, nc.Conn, m.Reply, 0, 3) }))
	for name, c := range map[string]struct {
		subject  string
		timeout  time.Duration
		opts     []nats.ManyOption
		expected []int
		err      error
	}{
		"at MaxReplies":                 {"three", time.Hour, []nats.ManyOption{nats.MaxReplies(2)}, []int{0, 1}, nil},
		"at ReplyGap":                   {"three", time.Hour, []nats.ManyOption{nats.ReplyGap(500 * time.Millisecond)}, []int{0, 1, 2}, nil},
		"at a deadline":                 {"three", time.Second, nil, []int{0, 1, 2}, nil},
		"at a deadline without replies": {"silent", 20 * time.Millisecond, []nats.ManyOption{nats.ReplyGap(1)}, nil, context.DeadlineExceeded},
		"with no responders":            {"nobody", time.Hour, nil, nil, nats.ErrNoResponders},
		"with a bad subject":            {"a b", time.Hour, nil, nil, nats.ErrBadSubject},
		"with an invalid option":        {"three", time.Hour, []nats.ManyOption{nats.MaxReplies(0)}, nil, nats.ErrInvalidArg},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
			defer cancel()
			numbers, errs := collectReplies(nc.RequestMany(ctx, nats.NewMsg(c.subject), c.opts...))
			assert.Equal(t, c.expected, numbers)
			if c.err == nil {
				assert.Empty(t, errs)
			} else if assert.Len(t, errs, 1) {
				assert.ErrorIs(t, errs[0], c.err)
			}
		})
	}
}

func TestRequestManyBuffersRepliesForSlowCaller(t *testing.T) {
	nc := connectToNewServer(t)
	sent := make(chan struct{})
	testutil.Must(nc.Subscribe("many", func(m *nats.Msg) {
		publishAndFlush(t, nc.Conn, m.Reply, 2000)
		close(sent)
	}))
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	expected := 0
	for m, err := range nc.RequestMany(ctx, nats.NewMsg("many")) {
		require.NoError(t, err)
		require.Equal(t, expected, parseNumber(m))
		expected++
		<-sent
		<-ctx.Done()
	}
	assert.Equal(t, 2000, expected)
	assert.Zero(t, nats.CountWaitingRequests(nc.Conn))
}

func TestRequestManyStopsOnBreakOrCancel(t *testing.T) {
	nc := connectToNewServer(t)
	serveEcho(t, nc.Conn, "echo")
	for _, err := range nc.RequestMany(t.Context(), nats.NewMsg("echo")) {
		require.NoError(t, err)
		break
	}
	assert.Zero(t, nats.CountWaitingRequests(nc.Conn))

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var last error
	for _, last = range nc.RequestMany(ctx, nats.NewMsg("echo")) {
		cancel()
	}
	assert.Equal(t, context.Canceled, last)
}
