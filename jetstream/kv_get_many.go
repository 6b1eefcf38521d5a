package jetstream

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/mayfly-go/nats"
)

// maxConcurrentGets is how many single gets GetMany has in flight where it cannot use batches.
const maxConcurrentGets = 32

func (b *bucket) GetMany(ctx context.Context, keys ...string) (map[string]KeyValueEntry, error) {
	if ctx == nil {
		return nil, nats.ErrInvalidContext
	}
	for _, key := range keys {
		if err := checkKey(key); err != nil {
			return nil, err
		}
	}
	entries := make(map[string]KeyValueEntry, len(keys)) // It has markers until the end.
	var single []string                                  // the keys that need a get of their own
	for len(keys) > 0 && b.keys.stream.supportsBatches() {
		batchKeys := keys[:b.countBatchKeys(keys)]
		written := b.writes.getRevisions(batchKeys)
		err := b.readBatch(ctx, batchKeys, entries)
		if err == errBatchUnavailable {
			break
		}
		if err != nil {
			return nil, toBucketError(err)
		}
		for i, key := range batchKeys {
			if written[i] == 0 {
				continue
			}
			if e, isFound := entries[key]; !isFound || e.Revision() < written[i] {
				single = append(single, key)
			}
		}
		keys = keys[len(batchKeys):]
	}
	if err := b.readConcurrently(ctx, slices.Concat(single, keys), entries); err != nil {
		return nil, err
	}
	for key, e := range entries {
		if e.Operation() != KeyValuePut {
			delete(entries, key)
		}
	}
	return entries, nil
}

// countBatchKeys returns how many of the first keys fit in one request.
func (b *bucket) countBatchKeys(keys []string) int {
	const envelopeSize, punctuationSize = 100, len(`"",`)
	space := int(b.keys.stream.js.nc.MaxPayload()) - envelopeSize
	for i, key := range keys {
		if space -= len(b.keys.prefix) + len(key) + punctuationSize; i == maxBatchMsgs || space < 0 && i > 0 {
			return i
		}
	}
	return len(keys)
}

// readBatch adds the latest entry of each of the keys that has one to entries.
func (b *bucket) readBatch(ctx context.Context, keys []string, entries map[string]KeyValueEntry) error {
	subjects := make([]string, len(keys))
	for i, key := range keys {
		subjects[i] = b.keys.prefix + key
	}
	for len(subjects) > 0 {
		batch, err := b.keys.stream.retry(ctx, func(ctx context.Context) (directBatch, error) {
			return b.keys.stream.getBatch(ctx, getRequest{MultiLastFor: subjects})
		})
		if err == nil && batch.isTruncated && len(batch.replies) == 0 {
			err = errBatchUnavailable
		}
		if err != nil {
			return err
		}
		for _, reply := range batch.replies {
			m, err := parseDirectFields(reply.getHeader)
			if err != nil {
				return err
			}
			key := strings.TrimPrefix(m.Subject, b.keys.prefix)
			entries[key] = &entry{
				bucket: b.keys.bucket, key: key, value: reply.data, revision: m.Sequence, created: m.Time, op: parseOperation(reply.getHeader),
			}
		}
		if !batch.isTruncated {
			break
		}
		subjects = slices.DeleteFunc(subjects, func(subject string) bool { return entries[subject[len(b.keys.prefix):]] != nil })
	}
	return nil
}

// readConcurrently sets or removes each of the keys in entries.
func (b *bucket) readConcurrently(ctx context.Context, keys []string, entries map[string]KeyValueEntry) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var (
		mu      sync.Mutex
		workers sync.WaitGroup
	)
	for share := range slices.Chunk(keys, len(keys)/maxConcurrentGets+1) {
		workers.Go(func() {
			for _, key := range share {
				e, err := b.keys.stream.retry(ctx, func(ctx context.Context) (*entry, error) { return b.readWithinBudget(ctx, key) })
				if err != nil {
					fail(err)
					return
				}
				mu.Lock()
				if delete(entries, key); e != nil {
					entries[key] = e
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	return context.Cause(ctx)
}

func (b *bucket) readWithinBudget(ctx context.Context, key string) (*entry, error) {
	js := b.keys.stream.js
	release, err := js.reserveReceiveBudget(ctx, int(js.nc.MaxPayload()))
	if err != nil {
		return nil, err
	}
	defer release()
	return b.readLatest(ctx, key, b.writes.getRevision(key))
}
