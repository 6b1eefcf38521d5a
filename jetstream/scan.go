package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-go/nats"
)

// scan reads the entries of a keyspace in revision order, through an ordered
// consumer. Only one goroutine may use it, except for close.
type scan struct {
	keys     *keyspace
	patterns []string
	filters  []string // the patterns as subjects
	config   watchConfig
	reader   *pushReader
	// idleTimeout limits each wait for the server, unless it is zero.
	idleTimeout time.Duration

	position uint64 // the revision of the last entry read
	// initialCount is how many more entries the current consumer had at its creation.
	initialCount uint64
	// load is nil with UpdatesOnly, and once the initial entries have been read.
	load *initialLoad
}

// openScan starts a scan, within the default timeout unless ctx has a deadline.
func (k *keyspace) openScan(ctx context.Context, patterns []string, config watchConfig) (*scan, error) {
	filters, err := k.toFilters(patterns)
	if err != nil {
		return nil, err
	}
	consumerConfig, err := config.toConsumerConfig(filters)
	if err != nil {
		return nil, err
	}
	ctx, cancel := k.stream.js.withDefaultTimeout(ctx)
	defer cancel()
	s := &scan{keys: k, patterns: slices.Clone(patterns), filters: filters, config: config}
	if !config.updatesOnly || config.startRevision > 0 {
		start, err := k.getState(ctx, filters)
		if err != nil {
			return nil, toBucketError(err)
		}
		s.load = newInitialLoad(s, start)
	}
	s.reader, err = k.stream.retry(ctx, func(ctx context.Context) (*pushReader, error) {
		return k.stream.js.openPushReader(ctx, k.stream.name, pushReaderConfig{OrderedConsumerConfig: consumerConfig})
	})
	if err != nil {
		return nil, toBucketError(err)
	}
	s.initialCount = s.reader.info().NumPending
	return s, nil
}

func (s *scan) close() { s.reader.stop() }

// read returns the consumer's next entry. The scan continues after the errors
// errReaderRecreated and errReaderCaughtUp.
func (s *scan) read(ctx context.Context) (*entry, error) {
	m, err := s.reader.next(ctx, s.idleTimeout)
	switch {
	case err == nil:
	case err == errReaderRecreated:
		s.initialCount = s.reader.info().NumPending
		return nil, err
	case err == ErrConsumerDeleted: // An ordered consumer ends only with its stream.
		return nil, ErrBucketNotFound
	case errors.Is(err, ErrStreamRecreated):
		return nil, fmt.Errorf("%w: %w", ErrBucketNotFound, err)
	case errors.Is(err, ErrMsgIteratorClosed):
		return nil, ErrConnectionClosed
	default:
		return nil, err
	}
	meta := m.meta()
	s.position, s.initialCount = meta.Sequence.Stream, max(s.initialCount, 1)-1
	return &entry{
		bucket: s.keys.bucket, key: strings.TrimPrefix(m.Subject(), s.keys.prefix), value: m.Data(),
		revision: meta.Sequence.Stream, delta: meta.NumPending, created: meta.Timestamp, op: parseOperation(m.Headers().Get),
	}, nil
}

// watch visits the initial entries, then nil, then each update, until an error.
func (s *scan) watch(ctx context.Context, visit func(*entry) error) error {
	visitIncluded := func(e *entry) error {
		if e != nil && e.op != KeyValuePut && s.config.ignoreDeletes {
			return nil
		}
		return visit(e)
	}
	if s.load != nil {
		firstUpdate, err := s.load.stream(ctx, visitIncluded)
		if s.load = nil; err == nil && !s.config.updatesOnly {
			err = visit(nil)
		}
		if err == nil && firstUpdate != nil {
			err = visitIncluded(firstUpdate)
		}
		if err != nil {
			return err
		}
	}
	for ctx.Err() == nil {
		e, err := s.read(ctx)
		if err == nil {
			err = visitIncluded(e)
		}
		if err != nil && err != errReaderRecreated && err != errReaderCaughtUp {
			return err
		}
	}
	return ctx.Err()
}

// collect returns the initial entries, in revision order. If isOnePerKey, it keeps
// only the revision that each key had at the start, or else its first after that.
func (k *keyspace) collect(ctx context.Context, patterns []string, config watchConfig, isOnePerKey bool) ([]*entry, error) {
	if config.updatesOnly {
		return nil, newOptionError("UpdatesOnly applies only to watches")
	}
	for {
		if entries, err := k.collectOnce(ctx, patterns, config, isOnePerKey); err != errReaderRecreated {
			return entries, err
		}
	}
}

func (k *keyspace) collectOnce(ctx context.Context, patterns []string, config watchConfig, isOnePerKey bool) ([]*entry, error) {
	s, err := k.openScan(ctx, patterns, config)
	if err != nil {
		return nil, err
	}
	defer s.close()
	if config.isLatestOnly() && k.stream.CachedInfo().Config.MaxMsgsPerSubject > 1 {
		// A new consumer would deliver superseded revisions, and a purge could remove
		// the marker that follows one before it is read.
		s.load.onRecreated = func(context.Context) error { return errReaderRecreated }
	}
	if _, hasDeadline := ctx.Deadline(); !hasDeadline {
		s.idleTimeout = k.stream.js.opts.DefaultTimeout + 3*defaultHeartbeat // enough to recover from a silence
	}
	var entries []*entry
	if _, err := s.load.run(ctx, func(e *entry) error {
		entries = append(entries, e)
		return nil
	}); err != nil {
		if err == nats.ErrTimeout {
			err = fmt.Errorf("%w: no entry of bucket %q arrived for %v", err, k.bucket, s.idleTimeout)
		}
		return nil, err
	}
	included := entries[:0]
	for _, e := range entries {
		if (e.op == KeyValuePut || !config.ignoreDeletes) && (!isOnePerKey || s.load.revisions[e.key] == e.revision) {
			included = append(included, e)
		}
	}
	return included, nil
}
