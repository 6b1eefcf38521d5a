package jetstream_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
)

var errJob = errors.New("the job failed")

func TestHandleNaksFailuresWithBackoff(t *testing.T) {
	f := setup(t)
	f.publishNumbers(1)
	acks := f.captureSubject("$JS.ACK.>")
	must(f.createConsumer(jetstream.ConsumerConfig{}).Handle(func(_ context.Context, m jetstream.Msg) error {
		switch getDeliveryCount(m) {
		case 2:
			panic("the job panicked")
		case 4:
			return nil
		}
		return errJob
	}, jetstream.RetryBackoff(10*time.Millisecond, 30*time.Millisecond)))
	for _, expected := range []string{`-NAK {"delay":10000000}`, `-NAK {"delay":20000000}`, `-NAK {"delay":30000000}`, "+ACK"} {
		require.Equal(t, expected, string(testutil.Receive(t, acks).Data))
	}
	require.ErrorIs(t, testutil.Receive(t, f.errors), errJob)
	require.ErrorContains(t, testutil.Receive(t, f.errors), "the job panicked")
}

func TestHandleWithPanicInOrderBy(t *testing.T) {
	f := setup(t)
	f.publishNumbers(1)
	c := f.createConsumer(jetstream.ConsumerConfig{AckWait: time.Hour})
	var panicked atomic.Bool
	must(c.Handle(func(context.Context, jetstream.Msg) error { return nil }, nats.Workers(2), nats.OrderBy(func(*nats.Msg) string {
		if !panicked.Swap(true) {
			panic("no key")
		}
		return ""
	})))
	f.waitUntilAcked(c)
	require.ErrorContains(t, testutil.Receive(t, f.errors), "no key")
}

func TestHandleWithHandlerThatSettles(t *testing.T) {
	f := setup(t)
	f.publishNumbers(1)
	acks := f.captureSubject("$JS.ACK.>")
	reader := must(f.createConsumer(jetstream.ConsumerConfig{}).Handle(func(_ context.Context, m jetstream.Msg) error {
		return m.Term()
	}, jetstream.StopAfter(1)))
	testutil.Receive(t, reader.Closed())
	require.NoError(t, f.nc.Flush())
	require.Equal(t, "+TERM", string(testutil.Receive(t, acks).Data))
	require.Empty(t, acks)
	require.Empty(t, f.errors)
}

func TestHandleExtendsAckDeadline(t *testing.T) {
	f := setup(t)
	f.publishNumbers(2)
	c := f.createConsumer(jetstream.ConsumerConfig{AckWait: shortAckWait})
	acks := f.captureSubject("$JS.ACK.>")
	held, release := testutil.NewGate(t)
	must(c.Handle(func(context.Context, jetstream.Msg) error { <-held; return nil }, jetstream.PullMaxMessages(2)))
	for range 2 * 8 { // Each is extended after a third of AckWait, so this outlasts it twice over.
		require.Equal(t, "+WPI", string(testutil.Receive(t, acks).Data))
	}
	release()
	f.waitUntilAcked(c)
	require.EqualValues(t, 2, must(c.Info(f.ctx)).Delivered.Consumer)
}

func TestHandleBeyondMaxExtension(t *testing.T) {
	f := setup(t)
	f.publishNumbers(1)
	c := f.createConsumer(jetstream.ConsumerConfig{AckWait: shortAckWait / 3})
	must(c.Handle(func(ctx context.Context, m jetstream.Msg) error {
		if getDeliveryCount(m) == 1 {
			<-ctx.Done()
		}
		return nil
	}, nats.Workers(2), jetstream.MaxExtension(shortAckWait/2)))
	f.waitUntilAcked(c)
}

func TestHandleKeepsKeysInOrderOnSeveralWorkers(t *testing.T) {
	f := setup(t)
	const keys, each = 4, 25
	for i := range keys * each {
		f.publishString(fmt.Sprint("jobs.", i%keys), "")
	}
	var (
		mu       sync.Mutex
		order    = map[string][]uint64{}
		together sync.WaitGroup
	)
	together.Add(keys)
	othersDone, finishOthers := testutil.NewGate(t)
	reader := must(f.createConsumer(jetstream.ConsumerConfig{}).Handle(func(_ context.Context, m jetstream.Msg) error {
		if getStreamSeq(m) <= keys {
			together.Done()
			together.Wait()
		}
		if getStreamSeq(m) == 1 { // A stuck key blocks no other.
			<-othersDone
		}
		mu.Lock()
		defer mu.Unlock()
		order[m.Subject()] = append(order[m.Subject()], getStreamSeq(m))
		if len(order["jobs.1"])+len(order["jobs.2"])+len(order["jobs.3"]) == (keys-1)*each {
			finishOthers()
		}
		return nil
	}, nats.Workers(keys), nats.OrderBy(nats.BySubject), jetstream.StopAfter(keys*each)))
	testutil.Receive(t, reader.Closed())
	require.Len(t, order, keys)
	for _, seqs := range order {
		require.Len(t, seqs, each)
		require.IsIncreasing(t, seqs)
	}
}

func TestStopCancelsHandlerAndNaks(t *testing.T) {
	f := setup(t)
	f.publishNumbers(1)
	c := f.createConsumer(jetstream.ConsumerConfig{})
	received, work := captureMsgs()
	reader := must(c.Handle(func(ctx context.Context, m jetstream.Msg) error {
		work(m)
		<-ctx.Done()
		return ctx.Err()
	}, jetstream.RetryBackoff(time.Hour, time.Hour)))
	testutil.Receive(t, received)
	reader.Stop()
	testutil.Receive(t, reader.Closed())
	require.EqualValues(t, 2, getDeliveryCount(must(c.Next())))
}

func TestAckAllAfterFailure(t *testing.T) {
	f := setup(t)
	f.publishNumbers(3)
	c := f.createConsumer(jetstream.ConsumerConfig{AckPolicy: jetstream.AckAllPolicy, AckWait: time.Hour})
	received, work := captureMsgs()
	must(c.Handle(func(_ context.Context, m jetstream.Msg) error {
		if getStreamSeq(m) == 1 && getDeliveryCount(m) == 1 {
			return errJob
		}
		work(m)
		return nil
	}))
	for _, expected := range []uint64{2, 3, 1} {
		require.Equal(t, expected, getStreamSeq(testutil.Receive(t, received)))
	}
	f.waitUntilAcked(c)
}

func TestAckAllAfterFailedMessageIsDeleted(t *testing.T) {
	f := setup(t)
	f.publishNumbers(2)
	c := f.createConsumer(jetstream.ConsumerConfig{AckPolicy: jetstream.AckAllPolicy, AckWait: shortAckWait / 6})
	must(c.Handle(func(ctx context.Context, m jetstream.Msg) error {
		if getStreamSeq(m) == 1 {
			return errors.Join(errJob, f.stream.DeleteMsg(ctx, 1))
		}
		return nil
	}))
	f.waitUntilAcked(c)
}

func TestHandleWithInvalidOptions(t *testing.T) {
	f := setup(t)
	c := f.createConsumer(jetstream.ConsumerConfig{AckPolicy: jetstream.AckAllPolicy})
	for _, opt := range []nats.HandleOption{
		nats.Workers(2), nats.Workers(0), nats.DropOldest(), nats.Borrow(), nats.Queue("q"),
		jetstream.MaxExtension(0), jetstream.RetryBackoff(2, 1), jetstream.PullMaxMessages(0),
	} {
		require.ErrorIs(t, testutil.ErrorOf(c.Handle(func(context.Context, jetstream.Msg) error { return nil }, opt)), jetstream.ErrInvalidOption)
	}
}
