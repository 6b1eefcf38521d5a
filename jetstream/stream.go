package jetstream

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"sync/atomic"
)

// Stream is a handle on one stream.
type Stream interface {
	ConsumerManager

	// Info asks the server for the stream's settings and state.
	Info(ctx context.Context, opts ...StreamInfoOpt) (*StreamInfo, error)
	// CachedInfo is the latest StreamInfo that this handle has seen.
	CachedInfo() *StreamInfo
	// Purge removes every message, or those that the options select.
	Purge(ctx context.Context, opts ...StreamPurgeOpt) error
	// GetMsg reads the message with a sequence number.
	GetMsg(ctx context.Context, seq uint64, opts ...GetMsgOpt) (*RawStreamMsg, error)
	// GetMsgs reads the messages that match filter, from startSeq up to the
	// sequence that is last at the start, without a consumer. An empty filter
	// matches all. An error is the last item. It reads in batches if the stream has
	// AllowDirect, on nats-server 2.11 or later, and otherwise one at a time.
	GetMsgs(ctx context.Context, startSeq uint64, filter string) iter.Seq2[*RawStreamMsg, error]
	// GetLastMsgForSubject reads the latest message that matches subject.
	GetLastMsgForSubject(ctx context.Context, subject string) (*RawStreamMsg, error)
	// DeleteMsg removes a message, whose bytes may stay on disk.
	DeleteMsg(ctx context.Context, seq uint64) error
	// SecureDeleteMsg removes a message and overwrites its bytes.
	SecureDeleteMsg(ctx context.Context, seq uint64) error
}

// StreamInfoOpt is an option for Stream.Info.
type StreamInfoOpt func(*streamInfoRequest) error

type streamInfoRequest struct {
	Offset         int    `json:"offset,omitempty"`
	DeletedDetails bool   `json:"deleted_details,omitempty"`
	SubjectsFilter string `json:"subjects_filter,omitempty"`
}

// WithDeletedDetails fills in StreamState.Deleted.
func WithDeletedDetails(isIncluded bool) StreamInfoOpt {
	return func(r *streamInfoRequest) error { r.DeletedDetails = isIncluded; return nil }
}

// WithSubjectFilter fills in StreamState.Subjects with all that match subject.
func WithSubjectFilter(subject string) StreamInfoOpt {
	return func(r *streamInfoRequest) error { r.SubjectsFilter = subject; return nil }
}

// StreamPurgeOpt is an option for Stream.Purge.
type StreamPurgeOpt func(*StreamPurgeRequest) error

// StreamPurgeRequest selects the messages to purge. Its zero value is all.
type StreamPurgeRequest struct {
	Sequence uint64 `json:"seq,omitempty"`    // only those before this one
	Subject  string `json:"filter,omitempty"` // only those that match
	Keep     uint64 `json:"keep,omitempty"`   // all but this many of the latest
}

// WithPurgeSubject purges only messages that match subject. An empty subject
// is rejected, rather than matching all.
func WithPurgeSubject(subject string) StreamPurgeOpt {
	return func(r *StreamPurgeRequest) error { r.Subject = subject; return checkFilters(subject) }
}

// WithPurgeSequence purges only messages before seq. It excludes WithPurgeKeep.
// Zero is rejected, rather than matching all.
func WithPurgeSequence(seq uint64) StreamPurgeOpt {
	return func(r *StreamPurgeRequest) error {
		if r.Sequence = seq; seq == 0 {
			return newOptionError("WithPurgeSequence: seq must be at least 1, got 0")
		}
		return nil
	}
}

// WithPurgeKeep keeps the latest n messages. It excludes WithPurgeSequence.
func WithPurgeKeep(n uint64) StreamPurgeOpt {
	return func(r *StreamPurgeRequest) error { r.Keep = n; return nil }
}

type stream struct {
	js   *client
	name string
	info atomic.Pointer[StreamInfo]
	// These record optional requests that the user may not make.
	isLeaderGetDenied, isBatchDenied atomic.Bool
}

func (js *client) newStream(info *StreamInfo) *stream {
	s := &stream{js: js, name: info.Config.Name}
	s.info.Store(info)
	return s
}

// callStreamAPI makes a request whose response is the named stream's info.
func (js *client) callStreamAPI(ctx context.Context, verb, name string, request any) (Stream, error) {
	if err := checkStreamName(name); err != nil {
		return nil, err
	}
	endpoint := "STREAM." + verb + "." + name
	info, err := js.callAPI[StreamInfo](ctx, endpoint, request)
	if err != nil {
		return nil, err
	}
	if info.Config.Name != name {
		return nil, newResponseError(endpoint, "the stream name differs")
	}
	return js.newStream(info), nil
}

func (js *client) CreateStream(ctx context.Context, cfg StreamConfig) (Stream, error) {
	return js.putStream(ctx, "CREATE", cfg)
}

func (js *client) UpdateStream(ctx context.Context, cfg StreamConfig) (Stream, error) {
	return js.putStream(ctx, "UPDATE", cfg)
}

// putStream sends cfg to the endpoint for verb, which is CREATE or UPDATE.
func (js *client) putStream(ctx context.Context, verb string, cfg StreamConfig) (Stream, error) {
	cfg, err := cfg.normalize()
	if err != nil {
		return nil, err
	}
	level, setting := cfg.getRequiredAPILevel()
	if err := js.requireAPILevel(ctx, level, setting); err != nil {
		return nil, err
	}
	var request any = cfg
	if verb == "UPDATE" {
		if request, err = js.mergeUnknownFields(ctx, "STREAM.INFO."+cfg.Name, cfg); err != nil {
			return nil, err
		}
	}
	s, err := js.callStreamAPI(ctx, verb, cfg.Name, request)
	if err != nil {
		return nil, err
	}
	if err := cfg.checkApplied(&s.CachedInfo().Config); err != nil {
		return nil, fmt.Errorf("%w; stream %s exists without that setting", err, cfg.Name)
	}
	return s, nil
}

func (js *client) CreateOrUpdateStream(ctx context.Context, cfg StreamConfig) (Stream, error) {
	s, err := js.UpdateStream(ctx, cfg)
	if errors.Is(err, ErrStreamNotFound) {
		return js.CreateStream(ctx, cfg)
	}
	return s, err
}

func (js *client) Stream(ctx context.Context, name string) (Stream, error) {
	return js.callStreamAPI(ctx, "INFO", name, nil)
}

func (js *client) DeleteStream(ctx context.Context, name string) error {
	if err := checkStreamName(name); err != nil {
		return err
	}
	return js.callCommand(ctx, "STREAM.DELETE."+name, nil)
}

func (s *stream) CachedInfo() *StreamInfo { return s.info.Load() }

// streamInfoPage is a StreamInfo with one page of the Total subjects that match its request.
type streamInfoPage struct {
	StreamInfo
	Total int `json:"total"`
}

func (s *stream) getInfoPage(ctx context.Context, request streamInfoRequest) (*streamInfoPage, error) {
	return s.js.callAPI[streamInfoPage](ctx, "STREAM.INFO."+s.name, request)
}

func (s *stream) Info(ctx context.Context, opts ...StreamInfoOpt) (*StreamInfo, error) {
	var request streamInfoRequest
	if err := applyOptions(&request, opts); err != nil {
		return nil, err
	}
	subjects := map[string]uint64{}
	for {
		page, err := s.getInfoPage(ctx, request)
		if err != nil {
			return nil, err
		}
		maps.Copy(subjects, page.State.Subjects)
		request.Offset += len(page.State.Subjects)
		if request.Offset < page.Total && len(page.State.Subjects) > 0 {
			continue
		}
		page.State.Subjects = nil // There may be millions, so they are not cached.
		s.info.Store(new(page.StreamInfo))
		if len(subjects) > 0 {
			page.State.Subjects = subjects
		}
		return &page.StreamInfo, nil
	}
}

func (s *stream) Purge(ctx context.Context, opts ...StreamPurgeOpt) error {
	var request StreamPurgeRequest
	if err := applyOptions(&request, opts); err != nil {
		return err
	}
	if request.Sequence != 0 && request.Keep != 0 {
		return newOptionError("WithPurgeSequence and WithPurgeKeep are mutually exclusive")
	}
	if request.Sequence == 1 {
		// No message precedes it, but servers before 2.12 would purge them all.
		request.Sequence, request.Keep = 0, math.MaxInt64
	}
	return s.js.callCommand(ctx, "STREAM.PURGE."+s.name, request)
}
