package jetstream_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/pprof"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/testutil"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/natstest"
)

// TestChaosConsumers reads a stream with drawn settings while faults are injected,
// and then accounts for every stored message.
func TestChaosConsumers(t *testing.T) { runChaosRounds(t, runConsumerRound) }

const chaosMsgCount, chaosWorkerCount = 400, 4

// consumerPlan is the drawn settings of one round.
type consumerPlan struct {
	Method                    string
	IsOrdered, IsClustered    bool
	HasFaults                 bool // other than Stop and Drain
	AckPolicy                 jetstream.AckPolicy
	MaxDeliver, MaxAckPending int
	BackOff                   []time.Duration
	MaxMessages               int // zero for the default
}

func pickOne[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func drawConsumerPlan(random *rand.Rand) consumerPlan {
	plan := consumerPlan{
		Method:      pickOne(random, "Handle", "Handle", "Consume", "Messages", "Fetch"),
		IsOrdered:   random.IntN(5) == 0,
		IsClustered: random.IntN(3) == 0, HasFaults: random.IntN(4) > 0,
		AckPolicy:   pickOne(random, jetstream.AckExplicitPolicy, jetstream.AckExplicitPolicy, jetstream.AckAllPolicy, jetstream.AckNonePolicy),
		MaxMessages: pickOne(random, 0, 0, 10),
	}
	if plan.IsOrdered {
		plan.AckPolicy = jetstream.AckNonePolicy
	}
	if plan.AckPolicy != jetstream.AckNonePolicy {
		plan.MaxDeliver, plan.MaxAckPending = pickOne(random, -1, -1, 1, 4), pickOne(random, 8, 1000)
		if plan.MaxDeliver > 1 && random.IntN(2) == 0 {
			plan.BackOff = []time.Duration{time.Second, 2 * time.Second}
		}
	}
	return plan
}

// canLoseInTransit reports whether the server may never repeat a delivery that a disconnect lost.
func (p *consumerPlan) canLoseInTransit() bool {
	return !p.IsOrdered && (p.AckPolicy == jetstream.AckNonePolicy || p.MaxDeliver > 0)
}

// consumerOracle records what the application was given and told.
type consumerOracle struct {
	t    *testing.T
	plan consumerPlan

	mu             sync.Mutex
	attemptCounts  map[uint64]int
	accounted      map[uint64]bool // handled, or reported as failed or abandoned
	permanent      map[uint64]bool // given to Handle's DeadLetter
	succeeded      map[uint64]bool
	lastSeq        uint64
	lastSeqByKey   map[string]uint64
	hasLossWarning bool
}

var errChaosHandler = errors.New("injected handler failure")

// handle is the application. Some messages fail once, and some always.
func (o *consumerOracle) handle(m jetstream.Msg) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	seq := getStreamSeq(m)
	assert.Equal(o.t, m.Headers().Get("Size"), strconv.Itoa(len(m.Data())))
	if o.plan.IsOrdered {
		o.checkOrderedDelivery(m.Subject(), seq)
	}
	o.attemptCounts[seq]++
	switch {
	case seq%97 == 0:
		o.permanent[seq] = true
		return jetstream.Permanent(errChaosHandler)
	case seq%41 == 0 && o.attemptCounts[seq] == 1:
		return errChaosHandler
	}
	if o.plan.Method == "Handle" && !o.plan.HasFaults && !o.plan.IsOrdered && !o.accounted[seq] {
		assert.Greater(o.t, seq, o.lastSeqByKey[m.Subject()], "key %s is out of order", m.Subject())
		o.lastSeqByKey[m.Subject()] = seq
	}
	o.accounted[seq], o.succeeded[seq] = true, true
	return nil
}

// checkOrderedDelivery checks a delivery of an ordered consumer, before its attempt is counted.
func (o *consumerOracle) checkOrderedDelivery(key string, seq uint64) {
	isHandle := o.plan.Method == "Handle"
	if o.attemptCounts[seq] > 0 { // A failed message comes again if its reader ended before the dead letter was stored.
		assert.True(o.t, isHandle && !o.succeeded[seq], "message %d is repeated", seq)
		return
	}
	assert.Greater(o.t, seq, o.lastSeqByKey[key], "key %s is out of order", key)
	if !isHandle || !o.plan.HasFaults { // Otherwise other keys overtake one whose dead letter is retried.
		assert.Equal(o.t, o.lastSeq+1, seq, "a gap")
	}
	o.lastSeq, o.lastSeqByKey[key] = seq, seq
}

// handleAndAck is handle for the methods that leave acks to the application.
func (o *consumerOracle) handleAndAck(m jetstream.Msg) {
	err := o.handle(m)
	isLastAttempt := o.plan.AckPolicy == jetstream.AckNonePolicy || int(getDeliveryCount(m)) == o.plan.MaxDeliver
	switch {
	case err == nil:
		_ = m.Ack() // If it fails, the message is redelivered.
	case err == errChaosHandler && !isLastAttempt:
		_ = m.Nak()
	default:
		_ = m.Term()
		o.mu.Lock()
		defer o.mu.Unlock()
		o.accounted[getStreamSeq(m)] = true
	}
}

func (o *consumerOracle) recordError(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if failure, isFailure := errors.AsType[*jetstream.HandlerError](err); isFailure {
		o.accounted[failure.Sequence] = o.accounted[failure.Sequence] || failure.Final
	} else if abandoned, isAbandoned := errors.AsType[*jetstream.AbandonedError](err); isAbandoned {
		for _, seq := range abandoned.Sequences {
			o.accounted[seq] = true
		}
	} else {
		o.hasLossWarning = o.hasLossWarning || errors.Is(err, nats.ErrDisconnected) && !errors.As(err, new(*nats.UnconfirmedError))
	}
}

func (o *consumerOracle) getUnaccounted() (seqs []uint64, isExcused bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for seq := uint64(1); seq <= chaosMsgCount; seq++ {
		if !o.accounted[seq] {
			seqs = append(seqs, seq)
		}
	}
	return seqs, o.hasLossWarning && o.plan.canLoseInTransit()
}

// chaosReader is the part of ConsumeContext that a loop over Fetch has too.
type chaosReader interface {
	Stop()
	Drain()
	Closed() <-chan struct{}
}

func waitForClosed(t *testing.T, reader chaosReader) {
	t.Helper()
	select {
	case <-reader.Closed():
	case <-time.After(testutil.Timeout):
		_ = pprof.Lookup("goroutine").WriteTo(t.Output(), 1)
		require.FailNow(t, "the reader did not close")
	}
}

type fetchLoop struct {
	cancel context.CancelFunc
	closed chan struct{}
}

func (l *fetchLoop) Stop()                   { l.cancel() }
func (l *fetchLoop) Drain()                  { l.cancel() }
func (l *fetchLoop) Closed() <-chan struct{} { return l.closed }

func (o *consumerOracle) startFetchLoop(consumer jetstream.Consumer) chaosReader {
	ctx, cancel := context.WithCancel(o.t.Context())
	l := &fetchLoop{cancel, make(chan struct{})}
	o.t.Cleanup(func() { <-l.closed })
	go func() {
		defer close(l.closed)
		for ctx.Err() == nil {
			batch, err := consumer.Fetch(25, jetstream.FetchMaxWait(200*time.Millisecond))
			if err == nil {
				for m := range batch.Messages() {
					o.handleAndAck(m)
				}
				err = batch.Error()
			}
			if err != nil {
				o.recordError(err)
				pauseRandomly(ctx, 20*time.Millisecond)
			}
		}
	}()
	return l
}

func (o *consumerOracle) startReader(consumer jetstream.Consumer) chaosReader {
	onError := jetstream.ConsumeErrHandler(func(_ jetstream.ConsumeContext, err error) { o.recordError(err) })
	heartbeat, limit := jetstream.PullHeartbeat(time.Second), jetstream.PullMaxMessages(o.plan.MaxMessages)
	switch o.plan.Method {
	case "Fetch":
		return o.startFetchLoop(consumer)
	case "Messages":
		opts := []jetstream.PullMessagesOpt{heartbeat}
		if limit > 0 {
			opts = append(opts, limit)
		}
		l := &iteratorLoop{MessagesContext: must(consumer.Messages(opts...)), closed: make(chan struct{}), onError: onError}
		go l.run(o.handleAndAck)
		return l
	case "Consume":
		opts := []jetstream.PullConsumeOpt{heartbeat, onError}
		if limit > 0 {
			opts = append(opts, limit)
		}
		return must(consumer.Consume(o.handleAndAck, opts...))
	}
	opts := []nats.HandleOption{
		heartbeat, onError, nats.OrderBy(nats.BySubject), jetstream.DeadLetter("dead.jobs"),
		jetstream.RetryBackoff(time.Millisecond, 10*time.Millisecond),
	}
	if limit > 0 {
		opts = append(opts, limit)
	}
	if !o.plan.IsOrdered && o.plan.AckPolicy != jetstream.AckAllPolicy {
		opts = append(opts, nats.Workers(chaosWorkerCount))
	}
	return must(consumer.Handle(func(_ context.Context, m jetstream.Msg) error { return o.handle(m) }, opts...))
}

func (o *consumerOracle) checkPrefetch(reader chaosReader) {
	if running, hasStats := reader.(interface{ Stats() jetstream.ConsumeStats }); hasStats && o.plan.MaxMessages > 0 {
		stats, limit := running.Stats(), o.plan.MaxMessages
		if o.plan.IsClustered && o.plan.HasFaults { // A server can still fill the pull that a leader change ended.
			limit *= 2
		}
		assert.LessOrEqual(o.t, stats.Prefetched+stats.InHandlers, limit)
	}
}

// pauseRandomly spaces out the injected events.
func pauseRandomly(ctx context.Context, limit time.Duration) {
	select {
	case <-time.After(rand.N(limit)):
	case <-ctx.Done():
	}
}

// repeatUntilSuccess calls an idempotent attempt until the faults let it succeed.
func repeatUntilSuccess[T any](t *testing.T, attempt func(context.Context) (T, error)) T {
	t.Helper()
	for deadline := time.Now().Add(3 * testutil.Timeout); ; pauseRandomly(t.Context(), 50*time.Millisecond) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		result, err := attempt(ctx)
		if cancel(); err == nil {
			return result
		}
		require.True(t, time.Now().Before(deadline), "still failing: %v", err)
	}
}

func publishChaosMsg(t *testing.T, js jetstream.JetStream, random *rand.Rand, index int) {
	size := random.IntN(200)
	if random.IntN(60) == 0 {
		size = random.IntN(1<<20 - 1024)
	}
	m := &nats.Msg{Subject: fmt.Sprint("jobs.", random.IntN(8)), Data: make([]byte, size), Header: nats.Header{"Size": {strconv.Itoa(size)}}}
	repeatUntilSuccess(t, func(ctx context.Context) (*jetstream.PubAck, error) {
		return js.PublishMsg(ctx, m, jetstream.WithMsgID(strconv.Itoa(index)))
	})
}

func runConsumerRound(t *testing.T, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	plan := drawConsumerPlan(random)
	t.Logf("%+v", plan)
	o := &consumerOracle{
		t: t, plan: plan, attemptCounts: map[uint64]int{}, accounted: map[uint64]bool{}, permanent: map[uint64]bool{},
		succeeded: map[uint64]bool{}, lastSeqByKey: map[string]uint64{},
	}
	var cluster *natstest.Cluster
	var servers []*natstest.Server
	if plan.IsClustered {
		cluster = natstest.RunCluster(t, natstest.JetStream())
		servers = cluster.Servers
	} else {
		servers = append(servers, natstest.Run(t, natstest.JetStream()))
	}
	admin, link := connect(t, servers[len(servers)-1].URL()), natstest.NewLink(t, servers[0].URL())
	worker := connect(t, link.URL(), nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { o.recordError(err) }))
	for name, subject := range map[string]string{"JOBS": "jobs.>", "DEAD": "dead.>"} {
		repeatUntilSuccess(t, func(ctx context.Context) (jetstream.Stream, error) {
			return admin.js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{subject}, Replicas: len(servers)})
		})
	}
	consumer := repeatUntilSuccess(t, func(ctx context.Context) (jetstream.Consumer, error) {
		if plan.IsOrdered { // The threshold removes those whose deletion a fault loses.
			return worker.js.OrderedConsumer(ctx, "JOBS", jetstream.OrderedConsumerConfig{InactiveThreshold: 3 * time.Second})
		}
		return worker.js.CreateConsumer(ctx, "JOBS", jetstream.ConsumerConfig{
			Durable: "workers", AckPolicy: plan.AckPolicy, AckWait: time.Second,
			MaxDeliver: plan.MaxDeliver, MaxAckPending: plan.MaxAckPending, BackOff: plan.BackOff,
		})
	})

	reader := o.startReader(consumer)
	replaceReader := func(end func(chaosReader)) {
		end(reader)
		waitForClosed(t, reader)
		reader = o.startReader(consumer)
	}
	restart := func(stop func(*natstest.Server)) {
		s := pickOne(random, servers...)
		stop(s)
		require.NoError(t, s.Restart())
		if cluster != nil {
			cluster.WaitReady(t)
		}
	}
	stepDown := func(endpoint string) { _, _ = admin.nc.Request(jetstream.DefaultAPIPrefix+endpoint, nil, time.Second) }
	events := []func(){func() { replaceReader(chaosReader.Stop) }, func() { replaceReader(chaosReader.Drain) }}
	if plan.HasFaults {
		events = append(events, link.Cut, func() { link.CutAfter(-1, random.Int64N(20_000)) }, func() { link.CutAfter(random.Int64N(2000), -1) },
			func() { restart((*natstest.Server).Stop) }, func() { restart((*natstest.Server).LameDuck) })
	}
	if plan.HasFaults && plan.IsClustered {
		events = append(events, func() { stepDown("STREAM.LEADER.STEPDOWN.JOBS") }, func() { stepDown("CONSUMER.LEADER.STEPDOWN.JOBS.workers") })
	}
	for index := range chaosMsgCount {
		publishChaosMsg(t, admin.js, random, index)
		o.checkPrefetch(reader)
		if random.IntN(chaosMsgCount/6) == 0 {
			pickOne(random, events...)()
		}
	}

	o.waitUntilAccounted(admin)
	reader.Stop()
	waitForClosed(t, reader)
	o.checkDeadLetters(admin)
	if plan.IsOrdered {
		testutil.WaitUntil(t, "no consumer is left", func() bool {
			return repeatUntilSuccess(t, func(ctx context.Context) (jetstream.Stream, error) {
				return admin.js.Stream(ctx, "JOBS")
			}).CachedInfo().State.Consumers == 0
		})
	}
}

// waitUntilAccounted waits until each message is accounted for, or the server has
// none left to deliver and the application was warned of that loss.
func (o *consumerOracle) waitUntilAccounted(admin *client) {
	repeatUntilSuccess(o.t, func(ctx context.Context) (struct{}, error) {
		seqs, isExcused := o.getUnaccounted()
		if len(seqs) == 0 {
			return struct{}{}, nil
		}
		consumer, err := admin.js.Consumer(ctx, "JOBS", "workers")
		if err != nil {
			return struct{}{}, fmt.Errorf("unaccounted %v: %w", seqs, err)
		}
		if info := consumer.CachedInfo(); !isExcused || info.NumPending > 0 {
			err = fmt.Errorf("unaccounted %v, with %d pending and %d unacked", seqs, info.NumPending, info.NumAckPending)
		}
		return struct{}{}, err
	})
}

func (o *consumerOracle) checkDeadLetters(admin *client) {
	if _, isExcused := o.getUnaccounted(); o.plan.Method != "Handle" || isExcused {
		return
	}
	repeatUntilSuccess(o.t, func(ctx context.Context) (struct{}, error) {
		stream, err := admin.js.Stream(ctx, "DEAD")
		if err != nil {
			return struct{}{}, err
		}
		stored := map[string]bool{}
		for m, err := range stream.GetMsgs(ctx, 1, "") {
			if err != nil {
				return struct{}{}, err
			}
			stored[m.Header.Get(jetstream.DeadLetterSequenceHeader)] = true
		}
		for seq := range o.permanent {
			if !stored[strconv.FormatUint(seq, 10)] {
				return struct{}{}, fmt.Errorf("message %d has no dead letter", seq)
			}
		}
		return struct{}{}, nil
	})
}
