package jetstream

import (
	"cmp"
	"context"
	"errors"
	"iter"
)

func (s *stream) GetMsgs(ctx context.Context, startSeq uint64, filter string) iter.Seq2[*RawStreamMsg, error] {
	return func(yield func(*RawStreamMsg, error) bool) {
		if err := s.visitMsgs(ctx, max(startSeq, 1), cmp.Or(filter, ">"), func(m *RawStreamMsg) bool { return yield(m, nil) }); err != nil {
			yield(nil, err)
		}
	}
}

func (s *stream) visitMsgs(ctx context.Context, seq uint64, filter string, visit func(*RawStreamMsg) bool) error {
	if err := checkFilters(filter); err != nil {
		return err
	}
	start, err := s.Info(ctx)
	if err != nil {
		return err
	}
	for seq <= start.State.LastSeq {
		msgs, err := s.retry(ctx, func(ctx context.Context) ([]*RawStreamMsg, error) {
			return s.getNextMsgs(ctx, getRequest{Seq: seq, NextFor: filter})
		})
		if errors.Is(err, ErrMsgNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		for _, m := range msgs {
			if seq = m.Sequence + 1; m.Sequence > start.State.LastSeq || !visit(m) {
				return nil
			}
		}
	}
	return nil
}

// getNextMsgs returns at least one message, or ErrMsgNotFound.
func (s *stream) getNextMsgs(ctx context.Context, request getRequest) (msgs []*RawStreamMsg, err error) {
	if s.supportsBatches() {
		batchRequest := request
		batchRequest.Batch = maxBatchMsgs
		batch, err := s.getBatch(ctx, batchRequest)
		if err != nil && err != errBatchUnavailable {
			return nil, err
		}
		for _, reply := range batch.replies {
			m, err := reply.decode()
			if err != nil {
				return nil, err
			}
			msgs = append(msgs, m)
		}
		if len(msgs) > 0 {
			return msgs, nil
		}
	}
	m, err := s.get(ctx, request)
	if errors.Is(err, ErrMsgNotFound) && s.CachedInfo().Config.AllowDirect {
		// A follower or a mirror may have answered, and may lag.
		if leaderMsg, leaderErr := s.tryGetFromLeader(ctx, request); leaderErr != errLeaderGetDenied {
			m, err = leaderMsg, leaderErr
		}
	}
	return []*RawStreamMsg{m}, err
}
