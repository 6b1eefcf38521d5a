package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sort"
	"strconv"
	"sync"
)

// chunkLocation places one chunk in the stream and in its object.
type chunkLocation struct {
	sequence   uint64
	start, end int64 // byte offsets; end is exclusive
}

// chunkIndex maps byte offsets to chunks. It is read-only once built.
type chunkIndex struct {
	size int64
	// If listed is nil, the chunks have consecutive sequences from firstSequence,
	// and all but the last have chunkSize bytes.
	firstSequence uint64
	chunkSize     int64
	listed        []chunkLocation // without empty chunks
}

// locate returns the chunk that contains offset, which is less than x.size.
func (x *chunkIndex) locate(offset int64) chunkLocation {
	if x.listed != nil {
		return x.listed[sort.Search(len(x.listed), func(i int) bool { return x.listed[i].end > offset })]
	}
	index := offset / x.chunkSize
	start := index * x.chunkSize
	return chunkLocation{x.firstSequence + uint64(index), start, start + min(x.chunkSize, x.size-start)}
}

// buildChunkIndex returns the index of an object, and its first chunk if that was read.
func (s *objectStore) buildChunkIndex(ctx context.Context, info *ObjectInfo) (_ *chunkIndex, first *RawStreamMsg, _ error) {
	switch {
	case info.Size > math.MaxInt64 || info.Size > 0 && info.Chunks == 0:
		return nil, nil, fmt.Errorf("%w: object %q has size %d and %d chunks", ErrDigestMismatch, info.Name, info.Size, info.Chunks)
	case info.Size == 0:
		return &chunkIndex{}, nil, nil
	}
	var (
		last                        *RawStreamMsg
		firstErr, lastErr, countErr error
		requests                    sync.WaitGroup
		subject                     = s.chunkPrefix + info.NUID
	)
	requests.Go(func() { countErr = s.checkChunksPresent(ctx, info) })
	if info.Chunks > 1 {
		requests.Go(func() { last, lastErr = s.getChunk(ctx, info, getRequest{LastFor: subject}) })
	}
	first, firstErr = s.getChunk(ctx, info, getRequest{Seq: 1, NextFor: subject})
	requests.Wait()
	if err := cmp.Or(countErr, firstErr, lastErr); err != nil {
		return nil, nil, err
	}
	last = cmp.Or(last, first)

	// No chunk exceeds the maximum, so this sum is reached only if all are full.
	fullCount, chunkSize := uint64(info.Chunks-1), uint64(len(first.Data))
	isUniform := fullCount == 0 || info.Opts != nil && chunkSize == uint64(info.Opts.ChunkSize)
	if isUniform && last.Sequence-first.Sequence == fullCount &&
		uint64(len(last.Data)) <= chunkSize && fullCount*chunkSize+uint64(len(last.Data)) == info.Size {
		return &chunkIndex{size: int64(info.Size), firstSequence: first.Sequence, chunkSize: int64(chunkSize)}, first, nil
	}
	index, err := s.listChunks(ctx, info)
	return index, first, err
}

// listChunks indexes chunks that are uneven or interleaved with other messages,
// from their headers alone.
func (s *objectStore) listChunks(ctx context.Context, info *ObjectInfo) (*chunkIndex, error) {
	scan, err := s.openChunkScan(ctx, info, true)
	if err != nil {
		return nil, err
	}
	defer scan.reader.stop()
	index := new(chunkIndex)
	for range info.Chunks {
		m, err := scan.next(ctx)
		if err != nil {
			return nil, err
		}
		var value string
		if values := m.Headers()["Nats-Msg-Size"]; len(values) > 0 {
			value = values[len(values)-1] // The server's follows any that was stored.
		}
		size, err := strconv.ParseUint(value, 10, 31)
		if err != nil {
			return nil, newResponseError("a headers-only consumer", "Nats-Msg-Size: "+err.Error())
		}
		if size > 0 {
			index.listed = append(index.listed, chunkLocation{m.meta().Sequence.Stream, index.size, index.size + int64(size)})
			index.size += int64(size)
		}
	}
	if uint64(index.size) != info.Size {
		return nil, fmt.Errorf("%w: the chunks of object %q have %d bytes, expected %d", ErrDigestMismatch, info.Name, index.size, info.Size)
	}
	return index, nil
}

// getChunk reads one chunk of an object without a consumer.
func (s *objectStore) getChunk(ctx context.Context, info *ObjectInfo, request getRequest) (*RawStreamMsg, error) {
	maxSize := s.js.nc.MaxPayload()
	if info.Opts != nil && info.Opts.ChunkSize > 0 {
		maxSize = min(maxSize, int64(info.Opts.ChunkSize))
	}
	release, err := s.js.reserveReceiveBudget(ctx, int(maxSize))
	if err != nil {
		return nil, err
	}
	defer release()
	return s.retry(ctx, func(ctx context.Context) (*RawStreamMsg, error) {
		m, err := s.stream.get(ctx, request)
		if !errors.Is(err, ErrMsgNotFound) {
			return m, err
		}
		if err := s.checkChunksPresent(ctx, info); err != nil {
			return nil, err
		}
		return nil, fmt.Errorf("%w: a replica does not have the chunk yet", ErrNoStreamResponse)
	})
}
