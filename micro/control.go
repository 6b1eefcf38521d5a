package micro

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/mayfly-go/nats"
)

// APIPrefix is the first token of every control subject.
const APIPrefix = "$SRV"

// The values of the Type field in responses on control subjects.
const (
	PingResponseType  = "io.nats.micro.v1.ping_response"
	InfoResponseType  = "io.nats.micro.v1.info_response"
	StatsResponseType = "io.nats.micro.v1.stats_response"
)

// Verb is a kind of request that every service answers.
type Verb int64

// The verbs.
const (
	PingVerb  Verb = iota // answered with a [Ping]
	StatsVerb             // answered with a [Stats]
	InfoVerb              // answered with an [Info]
)

var verbTokens = map[Verb]string{PingVerb: "PING", StatsVerb: "STATS", InfoVerb: "INFO"}

// String returns the verb's token in control subjects, or "" if it is unknown.
func (v Verb) String() string { return verbTokens[v] }

// ControlSubject returns the subject on which verb reaches every service (name
// and id are empty), every instance of one service (id is empty), or one instance.
func ControlSubject(verb Verb, name, id string) (string, error) {
	switch {
	case verb.String() == "":
		return "", fmt.Errorf("%w: %d", ErrVerbNotSupported, verb)
	case name == "" && id != "":
		return "", ErrServiceNameRequired
	case name == "":
		return APIPrefix + "." + verb.String(), nil
	case strings.ContainsAny(id, ".*> \t\r\n"):
		return "", newValidationError("service id: must be one literal subject token, got %q", id)
	}
	if err := validateName("service name", name); err != nil {
		return "", err
	}
	return strings.TrimSuffix(APIPrefix+"."+verb.String()+"."+name+"."+id, "."), nil
}

// ServiceIdentity is the part that all responses on control subjects share.
type ServiceIdentity struct {
	Name string `json:"name"`
	// ID is unique to the instance.
	ID       string            `json:"id"`
	Version  string            `json:"version"`
	Metadata map[string]string `json:"metadata"`
}

// Ping is the response to [PingVerb].
type Ping struct {
	ServiceIdentity
	// Type is [PingResponseType].
	Type string `json:"type"`
}

// Info is the response to [InfoVerb].
type Info struct {
	ServiceIdentity
	// Type is [InfoResponseType].
	Type        string         `json:"type"`
	Description string         `json:"description"`
	Endpoints   []EndpointInfo `json:"endpoints"`
}

// EndpointInfo describes an endpoint in an [Info].
type EndpointInfo struct {
	Name    string `json:"name"`
	Subject string `json:"subject"`
	// QueueGroup is empty if it is disabled.
	QueueGroup string            `json:"queue_group"`
	Metadata   map[string]string `json:"metadata"`
}

func (s *service) getIdentity() ServiceIdentity {
	metadata := map[string]string{} // The protocol requires an object, not null.
	maps.Copy(metadata, s.config.Metadata)
	return ServiceIdentity{Name: s.config.Name, ID: s.id, Version: s.config.Version, Metadata: metadata}
}

func (s *service) Info() Info {
	endpoints, _ := s.takeSnapshot()
	info := Info{s.getIdentity(), InfoResponseType, s.config.Description, make([]EndpointInfo, len(endpoints))}
	for i, e := range endpoints {
		info.Endpoints[i] = EndpointInfo{e.Name, e.Subject, e.QueueGroup, maps.Clone(e.Metadata)}
	}
	return info
}

// subscribeControlSubjects uses no queue group, so that every instance responds.
func (s *service) subscribeControlSubjects() error {
	for verb, buildResponse := range []func() any{
		PingVerb:  func() any { return Ping{s.getIdentity(), PingResponseType} },
		StatsVerb: func() any { return s.Stats() },
		InfoVerb:  func() any { return s.Info() },
	} {
		for _, scope := range []struct{ name, id string }{{}, {name: s.config.Name}, {s.config.Name, s.id}} {
			subject, err := ControlSubject(Verb(verb), scope.name, scope.id)
			if err != nil {
				return err
			}
			if _, err := s.subscribe(subject, newControlHandler(buildResponse)); err != nil {
				return err
			}
		}
	}
	return nil
}

func newControlHandler(buildResponse func() any) nats.HandlerFunc {
	return func(ctx context.Context, m *nats.Msg) error {
		if m.Reply == "" {
			return nil
		}
		data, err := json.Marshal(buildResponse())
		if err != nil {
			return err
		}
		return m.RespondWithContext(ctx, data)
	}
}
