package jetstream_test

import (
	"bytes"
	"context"
	"encoding/json"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
)

func TestReaderDeliversInOrder(t *testing.T) {
	runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
		const n = 300
		f.publishNumbers(n)
		for _, opts := range [][]jetstream.PullConsumeOpt{
			nil,
			{jetstream.PullMaxMessages(1)},
			{jetstream.PullMaxMessages(10), jetstream.PullThresholdMessages(10)},
			{jetstream.PullMaxBytes(1000), jetstream.PullThresholdBytes(900)},
		} {
			c := must(f.stream.CreateConsumer(f.ctx, jetstream.ConsumerConfig{}))
			received, work := captureMsgs()
			reader := s.start(c, work, opts...)
			for i := range uint64(n) {
				require.Equal(t, i+1, getStreamSeq(testutil.Receive(t, received)))
			}
			f.waitUntilAcked(c)
			reader.Stop()
			testutil.Receive(t, reader.Closed())
		}
		require.Empty(t, f.errors)
	})
}

func TestPrefetchIsBounded(t *testing.T) {
	runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
		f.publishNumbers(100)
		c := f.createConsumer(jetstream.ConsumerConfig{})
		blocked, _ := testutil.NewGate(t)
		s.start(c, func(jetstream.Msg) { <-blocked }, jetstream.PullMaxMessages(10))
		f.waitForDeliveries(c, 10)
		info := must(c.Info(f.ctx))
		require.Equal(t, []int{10, 0}, []int{info.NumAckPending, info.NumWaiting})
	})
}

// A pull whose bytes run out exactly ends without a status, so the client has
// to count just as the server does.
func TestByteLimitIsCountedExactly(t *testing.T) {
	for name, header := range map[string]nats.Header{"plain": nil, "with headers": {"A": {"1", "2"}}} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			for range 5 {
				must(f.js.PublishMsg(f.ctx, &nats.Msg{Subject: "jobs.a", Header: header, Data: []byte("x")}))
			}
			body := "x"
			if header != nil { // The consumer adds one in its own layout.
				body = "NATS/1.0\r\nA: 1\r\nA: 2\r\nNats-Msg-Size: 1\r\n\r\n"
			}
			c := f.createConsumer(jetstream.ConsumerConfig{HeadersOnly: header != nil})
			m := must(c.Next())
			size := len(m.Subject()) + len(m.Reply()) + len(body)
			require.Len(t, testutil.ReceiveAll(t, must(c.FetchBytes(size)).Messages()), 1)
			it := must(c.Messages(jetstream.PullMaxBytes(size)))
			for expected := uint64(3); expected <= 5; expected++ {
				require.Equal(t, expected, getStreamSeq(must(it.Next())))
			}
		})
	}
}

// Sizes run past the largest that shares one allocation with its subjects.
func TestReaderWithEveryMessageSize(t *testing.T) {
	runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
		var sent []*nats.Msg
		for size := range 500 {
			for _, header := range []nats.Header{nil, {"Size": {strconv.Itoa(size)}}} {
				data := bytes.Repeat([]byte{byte(size)}, size)
				sent = append(sent, &nats.Msg{Subject: "jobs." + strconv.Itoa(size/100), Header: header, Data: data})
				must(f.js.PublishMsgAsync(sent[len(sent)-1]))
			}
		}
		received := make(chan jetstream.Msg, len(sent))
		s.start(f.createConsumer(jetstream.ConsumerConfig{}), func(m jetstream.Msg) { received <- m })
		for i, expected := range sent {
			m := testutil.Receive(t, received)
			require.Equal(t, expected, &nats.Msg{Subject: m.Subject(), Header: m.Headers(), Data: m.Data()})
			require.EqualValues(t, i+1, getStreamSeq(m))
		}
	})
}

func TestHeadersReturnsSameMap(t *testing.T) {
	f := setup(t)
	must(f.js.Publish(f.ctx, "jobs.a", []byte("x"), jetstream.WithMsgID("1")))
	m := must(f.createConsumer(jetstream.ConsumerConfig{}).Next())
	var callers sync.WaitGroup
	headers := make([]nats.Header, 4)
	for i := range headers {
		callers.Go(func() { headers[i] = m.Headers() })
	}
	require.NoError(t, m.DoubleAck(f.ctx))
	callers.Wait()
	m.Headers().Set("Added", "2")
	for _, h := range headers {
		require.Equal(t, nats.Header{jetstream.MsgIDHeader: {"1"}, "Added": {"2"}}, h)
	}
}

func TestHeadersWithUndecodableBlock(t *testing.T) {
	runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
		f.publishRaw("jobs.a", "NATS/1.0\r\nno key\r\n\r\n", "x")
		received, work := captureMsgs()
		s.start(f.createConsumer(jetstream.ConsumerConfig{}), work)
		m := testutil.Receive(t, received)
		require.Nil(t, m.Headers())
		require.Equal(t, "x", string(m.Data()))
		require.Equal(t, nats.ErrBadHeaderMsg, testutil.Receive(t, f.errors))
	})
}

func TestPullMaxBytesWithLargerMessage(t *testing.T) {
	f := setup(t)
	f.publishString("jobs.a", strings.Repeat("x", 2000))
	pulls := f.captureSubject("$JS.API.CONSUMER.MSG.NEXT.>")
	errs, onError := captureErrors()
	must(f.createConsumer(jetstream.ConsumerConfig{}).Consume(func(jetstream.Msg) {}, jetstream.PullMaxBytes(1000), onError))
	for start := time.Now(); time.Since(start) < 200*time.Millisecond; {
		require.Equal(t, jetstream.ErrMaxBytesExceeded, testutil.Receive(t, errs))
	}
	require.Less(t, len(pulls), 6)
}

func TestConsumeWithMaxRequestLimits(t *testing.T) {
	f := setup(t)
	f.publishNumbers(30)
	stale := f.createConsumer(jetstream.ConsumerConfig{})
	limited := f.createConsumer(jetstream.ConsumerConfig{MaxRequestBatch: 4, MaxRequestExpires: 2 * time.Second, MaxRequestMaxBytes: 500})
	received, work := captureMsgs()
	errs, onError := captureErrors()
	testutil.Receive(t, must(limited.Consume(work, onError, jetstream.StopAfter(10))).Closed())
	testutil.Receive(t, must(limited.Consume(work, onError, jetstream.StopAfter(10), jetstream.PullMaxBytes(9000))).Closed())
	require.Empty(t, errs)
	testutil.Receive(t, must(stale.Consume(work, onError, jetstream.PullMaxMessages(10), jetstream.StopAfter(10))).Closed())
	require.ErrorContains(t, testutil.Receive(t, errs), "MaxRequestBatch")
	require.Len(t, received, 30)
}

func TestConsumeAfterPullExpiry(t *testing.T) {
	f := setup(t)
	pulls := f.captureSubject("$JS.API.CONSUMER.MSG.NEXT.>")
	errs, onError := captureErrors()
	must(f.createConsumer(jetstream.ConsumerConfig{}).Consume(func(jetstream.Msg) {}, jetstream.PullExpiry(time.Second), onError))
	for range 2 {
		require.JSONEq(t, `{"batch":1,"max_bytes":65536,"expires":1000000000,"idle_heartbeat":500000000}`, string(testutil.Receive(t, pulls).Data))
	}
	require.Empty(t, errs)
}

func TestStopAfterLimitsDeliveries(t *testing.T) {
	runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
		f.publishNumbers(50)
		c := f.createConsumer(jetstream.ConsumerConfig{})
		received, work := captureMsgs()
		testutil.Receive(t, s.start(c, work, jetstream.StopAfter(17), jetstream.PullMaxMessages(5)).Closed())
		require.Len(t, received, 17)
		require.EqualValues(t, 17, must(c.Info(f.ctx)).Delivered.Consumer)
	})
}

func TestMsgAckKinds(t *testing.T) {
	f := setup(t)
	f.publishNumbers(6)
	c := f.createConsumer(jetstream.ConsumerConfig{})
	acks, advisories := f.captureSubject("$JS.ACK.>"), f.captureSubject("$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.>")
	for _, kind := range []struct {
		body   string
		settle func(jetstream.Msg) error
	}{
		{"+ACK", jetstream.Msg.Ack},
		{"+ACK", func(m jetstream.Msg) error { return m.DoubleAck(f.ctx) }},
		{"+TERM no good", func(m jetstream.Msg) error { return m.TermWithReason("no good") }},
		{"+TERM", jetstream.Msg.Term},
		{`-NAK {"delay":3600000000000}`, func(m jetstream.Msg) error { return m.NakWithDelay(time.Hour) }},
		{"-NAK", jetstream.Msg.Nak},
	} {
		m := must(c.Next())
		require.NoError(t, m.InProgress())
		require.Equal(t, "+WPI", string(testutil.Receive(t, acks).Data))
		require.NoError(t, kind.settle(m))
		require.Equal(t, kind.body, string(testutil.Receive(t, acks).Data))
		require.Equal(t, jetstream.ErrMsgAlreadyAckd, m.Ack())
		require.Equal(t, jetstream.ErrMsgAlreadyAckd, m.InProgress())
	}
	var advisory struct{ Reason string }
	require.NoError(t, json.Unmarshal(testutil.Receive(t, advisories).Data, &advisory))
	require.Equal(t, "no good", advisory.Reason)

	again := must(c.Next())
	meta := must(again.Metadata())
	require.WithinDuration(t, time.Now(), meta.Timestamp, testutil.Timeout)
	require.Equal(t, &jetstream.MsgMetadata{
		Sequence: jetstream.SequencePair{Consumer: 7, Stream: 6}, NumDelivered: 2,
		Stream: "JOBS", Consumer: "workers", Timestamp: meta.Timestamp,
	}, meta)
	f.nc.Close()
	for range 2 { // An ack that failed has settled nothing.
		require.Equal(t, nats.ErrConnectionClosed, again.Ack())
	}
}

// newSlowJob takes a tenth of shortAckWait, so twenty outlast it twice over.
func newSlowJob(runs *atomic.Int32) func(jetstream.Msg) {
	return func(jetstream.Msg) {
		runs.Add(1)
		time.Sleep(shortAckWait / 10)
	}
}

func TestPrefetchedMessagesDoNotExpire(t *testing.T) {
	runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
		f.publishNumbers(20)
		c := f.createConsumer(jetstream.ConsumerConfig{AckWait: shortAckWait})
		var runs atomic.Int32
		s.start(c, newSlowJob(&runs), jetstream.PullMaxMessages(20))
		f.waitUntilAcked(c)
		require.EqualValues(t, 20, must(c.Info(f.ctx)).Delivered.Consumer)
		require.EqualValues(t, 20, runs.Load())
	})
}

func TestReaderWithHungHandlerReturnsPrefetch(t *testing.T) {
	runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
		f.publishNumbers(10)
		c := f.createConsumer(jetstream.ConsumerConfig{AckWait: shortAckWait / 3})
		hung, _ := testutil.NewGate(t)
		s.start(c, func(jetstream.Msg) { <-hung }, jetstream.PullMaxMessages(10))
		f.waitForDeliveries(c, 10)
		s.start(c, func(jetstream.Msg) {})
		f.waitUntilAcked(c)
	})
}

func TestReaderAcrossRestart(t *testing.T) {
	runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
		c := f.createConsumer(jetstream.ConsumerConfig{})
		received, work := captureMsgs()
		errs, onError := captureErrors()
		s.start(c, work, onError, jetstream.PullHeartbeat(15*time.Second))
		f.waitForPull(c)
		f.restart()
		f.publishString("jobs.a", "after")
		require.Equal(t, "after", string(testutil.Receive(t, received).Data()))
		for range len(errs) {
			require.Equal(t, jetstream.ErrServerShutdown, <-errs)
		}
	})
}

func TestReaderAfterMissedHeartbeats(t *testing.T) {
	runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
		remote, link := f.connectThroughLink()
		c := remote.createConsumer(jetstream.ConsumerConfig{})
		link.Stall()
		received, work := captureMsgs()
		errs, onError := captureErrors()
		s.start(c, work, onError, jetstream.PullHeartbeat(100*time.Millisecond))
		require.Equal(t, jetstream.ErrNoHeartbeat, testutil.Receive(t, errs))
		link.Restore()
		f.publishString("jobs.a", "after")
		require.Equal(t, "after", string(testutil.Receive(t, received).Data()))
	})
}

func TestNextOptions(t *testing.T) {
	f := setup(t)
	remote, link := f.connectThroughLink()
	c := remote.createConsumer(jetstream.ConsumerConfig{})
	link.Stall()
	it := must(c.Messages(jetstream.PullHeartbeat(10*time.Millisecond), jetstream.WithMessagesErrOnMissingHeartbeat(false)))
	require.Equal(t, nats.ErrTimeout, testutil.ErrorOf(it.Next(jetstream.NextMaxWait(100*time.Millisecond))))
	ctx, cancel := context.WithTimeout(f.ctx, 10*time.Millisecond)
	defer cancel()
	require.Equal(t, context.DeadlineExceeded, testutil.ErrorOf(it.Next(jetstream.NextContext(ctx))))
	link.Restore()
}

func TestConsumeWithInvalidOptions(t *testing.T) {
	f := setup(t)
	c := f.createConsumer(jetstream.ConsumerConfig{})
	for _, opts := range [][]jetstream.PullConsumeOpt{
		{jetstream.PullMaxMessages(0)},
		{jetstream.StopAfter(-1)},
		{jetstream.PullMaxMessages(1), jetstream.PullMaxBytes(1)},
		{jetstream.PullThresholdMessages(501)},
		{jetstream.PullThresholdBytes(1)},
		{jetstream.PullExpiry(time.Millisecond)},
		{jetstream.PullHeartbeat(time.Minute)},
	} {
		require.ErrorIs(t, testutil.ErrorOf(c.Consume(func(jetstream.Msg) {}, opts...)), jetstream.ErrInvalidOption, "%v", opts)
	}
	require.Equal(t, jetstream.ErrHandlerRequired, testutil.ErrorOf(c.Consume(nil)))
	require.Equal(t, jetstream.ErrHandlerRequired, testutil.ErrorOf(c.Handle(nil)))
}

// The server reports more pending, but sends it only as acks arrive.
func TestReaderNearMaxAckPending(t *testing.T) {
	t.Parallel()
	for _, limit := range []struct{ unacked, stored int }{{64, 200}, {600, 800}} {
		t.Run(strconv.Itoa(limit.unacked), func(t *testing.T) {
			runForEachMethod(t, func(t *testing.T, f *fixture, s readMethod) {
				f.publishNumbers(limit.stored)
				c := f.createConsumer(jetstream.ConsumerConfig{MaxAckPending: limit.unacked, AckWait: time.Hour})
				require.Len(t, f.readBatch(c.Fetch(limit.unacked-1)), limit.unacked-1)
				received, work := captureMsgs()
				s.start(c, work)
				for expected := limit.unacked; expected <= limit.stored; expected++ {
					require.Equal(t, uint64(expected), getStreamSeq(testutil.Receive(t, received)))
				}
			})
		})
	}
}
