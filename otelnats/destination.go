package otelnats

import (
	"cmp"
	"slices"
	"strings"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/micro"
)

// A destination is a low-cardinality description of a subject, for span names
// and metric attributes. The zero value is an unknown destination.
type destination struct {
	label     string // a subject, possibly with wildcards
	temporary bool   // an inbox, which has no label
	queue     string // a queue group or a durable consumer
	stream    string // set only for a JetStream consumer
}

func (d destination) spanName(operation string) string {
	if name := cmp.Or(d.label, d.stream); name != "" {
		return operation + " " + name
	}
	return operation
}

func (d destination) attributes() []attribute.KeyValue {
	attrs := []attribute.KeyValue{attribute.String("messaging.system", "nats")}
	switch {
	case d.temporary:
		attrs = append(attrs, semconv.MessagingDestinationTemporary(true))
	case hasWildcard(d.label):
		attrs = append(attrs, semconv.MessagingDestinationTemplate(d.label))
	case d.label != "":
		attrs = append(attrs, semconv.MessagingDestinationName(d.label))
	}
	if d.stream != "" {
		attrs = append(attrs, streamNameKey.String(d.stream))
	}
	if d.queue != "" {
		attrs = append(attrs, semconv.MessagingConsumerGroupName(d.queue))
	}
	return attrs
}

// destinationResolver maps subjects to destinations. It is safe for concurrent
// use.
type destinationResolver struct {
	templates []string
	// customInboxPrefix is nil unless the connection sets Options.InboxPrefix.
	customInboxPrefix atomic.Pointer[string]
}

func (r *destinationResolver) setInboxPrefix(nc *nats.Conn) {
	if prefix := nc.Opts.InboxPrefix; prefix != "" {
		r.customInboxPrefix.Store(new(prefix + "."))
	}
}

func (r *destinationResolver) resolveSubject(subject string) destination {
	custom := r.customInboxPrefix.Load()
	if strings.HasPrefix(subject, nats.InboxPrefix) || custom != nil && strings.HasPrefix(subject, *custom) {
		return destination{temporary: true}
	}
	for _, template := range r.templates {
		if matchesTemplate(template, subject) {
			return destination{label: template}
		}
	}
	return destination{}
}

func (r *destinationResolver) resolveSubscription(sub *nats.Subscription) destination {
	var d destination
	if sub.Subject != "" { // It is empty for a consumer without exactly one filter.
		d = r.resolveSubject(sub.Subject)
	}
	if d == (destination{}) {
		d.label = maskServiceID(sub.Subject)
	}
	d.queue = sub.Queue
	return d
}

// maskServiceID replaces the instance ID in a service's control subject,
// $SRV.VERB.name.id, since each process would otherwise start new series.
func maskServiceID(subject string) string {
	if tokens := strings.Split(subject, "."); len(tokens) == 4 && tokens[0] == micro.APIPrefix {
		return strings.Join(append(tokens[:3], "*"), ".")
	}
	return subject
}

// matchesTemplate reports whether template matches every subject that subject,
// which may have wildcards, matches.
func matchesTemplate(template, subject string) bool {
	for {
		templateToken, templateRest, templateHasMore := strings.Cut(template, ".")
		subjectToken, subjectRest, subjectHasMore := strings.Cut(subject, ".")
		switch {
		case templateToken == ">":
			return true
		case subjectToken == ">" || templateToken != "*" && templateToken != subjectToken:
			return false
		case !templateHasMore || !subjectHasMore:
			return templateHasMore == subjectHasMore
		}
		template, subject = templateRest, subjectRest
	}
}

func hasWildcard(subject string) bool {
	return slices.ContainsFunc(strings.Split(subject, "."), func(token string) bool { return token == "*" || token == ">" })
}
