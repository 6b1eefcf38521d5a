package jetstream

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/mayfly-go/nats"
)

// outboundMsg is a message to store. Its header map is read-only.
type outboundMsg struct {
	subject string
	header  nats.Header
	data    []byte
	call    *PublishCall // nil without middleware
}

// getSize returns the size that a stream compares with MaxMsgSize.
func (m *outboundMsg) getSize() int { return (&nats.Msg{Header: m.header, Data: m.data}).Size() }

// removeOptionalHeaders reports whether m had any headers that middleware marked as optional.
func (m *outboundMsg) removeOptionalHeaders() bool {
	if m.call == nil {
		return false
	}
	header := maps.Clone(m.header)
	for _, name := range m.call.optionalHeaders {
		delete(header, name)
	}
	isSmaller := len(header) < len(m.header)
	m.header = header
	return isSmaller
}

// checkOutboundMsg rejects a message that would not be stored as it is, or whose
// headers the server would ignore.
func (js *client) checkOutboundMsg(ctx context.Context, m outboundMsg) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := rejectWildcards(m.subject); err != nil || len(m.header) == 0 {
		return err
	}
	var (
		required   apiLevel
		headerName string
	)
	for name, values := range m.header {
		for _, value := range values {
			if err := checkHeaderValue(name, value); err != nil {
				return err
			}
			if level := getHeaderAPILevel(name, value); level > required {
				required, headerName = level, name
			}
		}
	}
	if required == 0 {
		return nil
	}
	return js.requireAPILevel(ctx, required, fmt.Sprintf("header %q", headerName+": "+m.header.Get(headerName)))
}

// checkHeaderValue rejects a value that the connection would change in order to send it.
func checkHeaderValue(name, value string) error {
	if strings.ContainsAny(value, "\r\n") || len(strings.Trim(value, " \t")) != len(value) {
		return fmt.Errorf("%w: value %.64q of %s has a line break, or leading or trailing whitespace", nats.ErrBadHeaderMsg, value, name)
	}
	return nil
}

// getHeaderAPILevel returns the level below which a server stores a header without acting on it.
func getHeaderAPILevel(name, value string) apiLevel {
	switch name {
	case MsgTTLHeader, ExpectedLastSubjSeqSubjHeader:
		return apiLevel211
	case counterIncrementHeader:
		return apiLevel212
	case ScheduleHeader:
		if strings.HasPrefix(value, scheduleAtPrefix) {
			return apiLevel212
		}
		return apiLevel214
	case ScheduleSourceHeader, ScheduleTimeZoneHeader, ScheduleRollupHeader:
		return apiLevel214
	}
	return 0
}
