package jetstream

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/internal/wire"
)

// RawStreamMsg is a message read directly from a stream, without a consumer.
type RawStreamMsg struct {
	Subject  string
	Sequence uint64
	Header   nats.Header
	Data     []byte
	Time     time.Time // when it was stored
}

// GetMsgOpt is an option for Stream.GetMsg.
type GetMsgOpt func(*getRequest) error

type getRequest struct {
	Seq     uint64 `json:"seq,omitempty"`
	LastFor string `json:"last_by_subj,omitempty"`
	NextFor string `json:"next_by_subj,omitempty"`

	// These ask a direct get for a batch.
	Batch        int      `json:"batch,omitempty"`
	MaxBytes     int      `json:"max_bytes,omitempty"`
	MultiLastFor []string `json:"multi_last,omitempty"`
}

// WithGetMsgSubject reads the first message that matches subject, at the
// sequence number or after it.
func WithGetMsgSubject(subject string) GetMsgOpt {
	return func(r *getRequest) error { r.NextFor = subject; return checkFilters(subject) }
}

func (s *stream) GetMsg(ctx context.Context, seq uint64, opts ...GetMsgOpt) (*RawStreamMsg, error) {
	request := getRequest{Seq: seq}
	if err := applyOptions(&request, opts); err != nil {
		return nil, err
	}
	return s.get(ctx, request)
}

func (s *stream) GetLastMsgForSubject(ctx context.Context, subject string) (*RawStreamMsg, error) {
	if err := checkFilters(subject); err != nil {
		return nil, err
	}
	return s.get(ctx, getRequest{LastFor: subject})
}

func (s *stream) get(ctx context.Context, request getRequest) (*RawStreamMsg, error) {
	if s.CachedInfo().Config.AllowDirect {
		// A direct get has no responder if the stream was deleted or reconfigured.
		// The leader's response tells which.
		if m, err := s.getDirect(ctx, request); !errors.Is(err, nats.ErrNoResponders) {
			return m, err
		}
	}
	return s.getFromLeader(ctx, request)
}

// errLeaderGetDenied means that only direct gets, which any replica may answer, are possible.
var errLeaderGetDenied = errors.New("nats: STREAM.MSG.GET is not permitted")

// tryGetFromLeader is getFromLeader for callers that can do without it. It returns
// errLeaderGetDenied if the user lacks the permission, or the account the import.
func (s *stream) tryGetFromLeader(ctx context.Context, request getRequest) (*RawStreamMsg, error) {
	if s.isLeaderGetDenied.Load() {
		return nil, errLeaderGetDenied
	}
	m, err := s.getFromLeader(ctx, request)
	if isDenied := errors.Is(err, nats.ErrPermissionViolation); isDenied || errors.Is(err, nats.ErrNoResponders) {
		s.isLeaderGetDenied.Store(isDenied)
		return nil, errLeaderGetDenied
	}
	return m, err
}

func (s *stream) getFromLeader(ctx context.Context, request getRequest) (*RawStreamMsg, error) {
	endpoint := "STREAM.MSG.GET." + s.name
	response, err := s.js.callAPI[struct {
		Message *struct {
			Subject  string    `json:"subject"`
			Sequence uint64    `json:"seq"`
			Header   []byte    `json:"hdrs"`
			Data     []byte    `json:"data"`
			Time     time.Time `json:"time"`
		} `json:"message"`
	}](ctx, endpoint, request)
	if err != nil {
		return nil, err
	}
	stored := response.Message
	if stored == nil {
		return nil, newResponseError(endpoint, "the message is missing")
	}
	m := &RawStreamMsg{Subject: stored.Subject, Sequence: stored.Sequence, Data: stored.Data, Time: stored.Time}
	if len(stored.Header) > 0 {
		if m.Header, err = nats.DecodeHeadersMsg(stored.Header); err != nil {
			return nil, err
		}
	}
	return m, nil
}

func (s *stream) getDirect(ctx context.Context, request getRequest) (*RawStreamMsg, error) {
	var (
		reply *nats.Msg
		err   error
	)
	if request.LastFor != "" { // It goes in the subject, so that permissions can restrict it.
		reply, err = s.js.sendRequest(ctx, s.js.prefix+"DIRECT.GET."+s.name+"."+request.LastFor, nil)
	} else {
		reply, err = s.js.sendRequest(ctx, s.js.prefix+"DIRECT.GET."+s.name, request)
	}
	if err != nil {
		return nil, err
	}
	return parseDirectReply(reply.Header, reply.Data)
}

// parseDirectReply converts the reply to a direct get.
func parseDirectReply(header nats.Header, data []byte) (*RawStreamMsg, error) {
	// The server's headers follow any that the message had under the same names.
	m, err := parseDirectFields(func(name string) string {
		if values := header[name]; len(values) > 0 {
			return values[len(values)-1]
		}
		return ""
	})
	if err != nil {
		return nil, err
	}
	m.Header, m.Data = header, data
	return &m, nil
}

// parseDirectFields returns what the server's headers say about a message.
func parseDirectFields(getHeader func(name string) string) (m RawStreamMsg, err error) {
	seq := getHeader(SequenceHeader)
	if seq == "" {
		status := getHeader(wire.StatusHeader)
		if status == "404" {
			return m, ErrMsgNotFound
		}
		return m, fmt.Errorf("nats: direct get failed: %s %s", status, getHeader(wire.DescriptionHeader))
	}
	if m.Sequence, err = strconv.ParseUint(seq, 10, 64); err == nil {
		m.Time, err = time.Parse(time.RFC3339Nano, getHeader(TimeStampHeaer))
	}
	if err != nil {
		return m, newResponseError("DIRECT.GET", err.Error())
	}
	m.Subject = getHeader(SubjectHeader)
	return m, nil
}

func (s *stream) DeleteMsg(ctx context.Context, seq uint64) error {
	return s.deleteMsg(ctx, seq, false)
}

func (s *stream) SecureDeleteMsg(ctx context.Context, seq uint64) error {
	return s.deleteMsg(ctx, seq, true)
}

func (s *stream) deleteMsg(ctx context.Context, seq uint64, erase bool) error {
	err := s.js.callCommand(ctx, "STREAM.MSG.DELETE."+s.name, struct {
		Seq     uint64 `json:"seq"`
		NoErase bool   `json:"no_erase,omitempty"`
	}{seq, !erase})
	if err != nil {
		return fmt.Errorf("%w: %w", ErrMsgDeleteUnsuccessful, err)
	}
	return nil
}
