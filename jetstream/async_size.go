package jetstream

import "context"

// maxProbedSubjects bounds sizeProbes.subjects, and so its memory and the number of waits.
const maxProbedSubjects = 1024

// sizeProbes lets an async publish be resent without its optional headers, in
// order. A probe is a message that has optional headers and is larger than any
// that its subject has accepted. A later message that is at least as large
// would be rejected with it; a smaller one could overtake it, and so waits for
// the probe's result. It is used only with middleware, under asyncPublisher.mu.
type sizeProbes struct {
	subjects map[string]*subjectProbe
	// Subjects beyond maxProbedSubjects share this one.
	overflow subjectProbe
	resolved signal
}

type subjectProbe struct {
	maxAcceptedSize int
	probe           *future // the latest of the largest; nil if there is none
}

func (s *sizeProbes) getSubject(subject string) *subjectProbe {
	state := s.subjects[subject]
	switch {
	case state != nil:
		return state
	case len(s.subjects) == maxProbedSubjects:
		return &s.overflow
	case s.subjects == nil:
		s.subjects = make(map[string]*subjectProbe)
	}
	state = new(subjectProbe)
	s.subjects[subject] = state
	return state
}

func (s *sizeProbes) recordPublish(f *future) {
	if f.call == nil || len(f.call.optionalHeaders) == 0 {
		return
	}
	state := s.getSubject(f.subject)
	if size := f.getSize(); size > state.maxAcceptedSize && (state.probe == nil || size >= state.probe.getSize()) {
		state.probe = f
	}
}

func (s *sizeProbes) recordResult(f *future, isStored bool) {
	if f.call == nil || len(f.call.optionalHeaders) == 0 {
		return
	}
	state := s.getSubject(f.subject)
	if isStored {
		state.maxAcceptedSize = max(state.maxAcceptedSize, f.getSize())
	}
	if state.probe == f {
		state.probe = nil
		s.resolved.broadcast()
	}
}

// waitForSizeProbe returns once m cannot overtake a probe. After defaultStallWait
// it abandons the probe instead, since optional headers must not fail a publish.
func (p *asyncPublisher) waitForSizeProbe(ctx context.Context, m outboundMsg) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.sizes.subjects) == 0 {
		return
	}
	state := p.sizes.getSubject(m.subject)
	probe := state.probe
	if probe == nil || m.getSize() >= probe.getSize() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, defaultStallWait)
	defer cancel()
	for !probe.isResolved.Load() && state.probe != nil {
		if !p.waitForSignal(&p.sizes.resolved, ctx.Done()) {
			state.probe = nil
		}
	}
}
