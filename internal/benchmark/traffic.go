package main

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"strings"
)

// traffic describes the messages of a workload. None contains a capital B or G,
// which mockClient.countPublishes relies on.
type traffic struct {
	Sizes        []int // of the payloads, round-robin
	Subjects     int   // distinct subjects; zero gives each message of the cycle its own
	LongSubjects bool  // about 200 bytes, instead of about 30
	Headers      bool  // three, including traceHeader
	Reply        bool  // each message has replySubject
}

const (
	wildcardSubject = "bench.>"
	replySubject    = "replies.client.1"
	traceHeader     = "traceparent"
	payloadByte     = 'x'

	// maxCycleLength keeps a cycle's subjects a negligible part of the heap.
	maxCycleLength = 1200
	// chunkSize is the size of a peer's or a bare socket's reads and writes.
	chunkSize = 256 * kiB
)

func trafficWithSizes(sizes ...int) traffic { return traffic{Sizes: sizes} }

// message is the arguments of one publish.
type message struct {
	subject string
	data    []byte
}

// formatSubject returns a subject of at least five tokens that is unique to index.
// Lengths vary, as do the tokens before and after the index.
func (t traffic) formatSubject(index int) string {
	entities := [...]string{"orders", "payments", "inventory", "users", "shipments"}
	regions := [...]string{"eu", "us-east", "apac"}
	events := [...]string{"created", "updated", "paid", "canceled", "sent", "expired", "archived"}
	var padding string
	if t.LongSubjects {
		padding = strings.Repeat("warehouse-europe-01.", 9)
	}
	return fmt.Sprintf("bench.%s.%s.%s%d.%s",
		entities[index%len(entities)], regions[index%len(regions)], padding, index, events[index%len(events)])
}

// newHeader returns the header for a message on subject, or nil unless t.Headers
// is set. The value of traceHeader differs for each subject.
func (t traffic) newHeader(subject string) map[string][]string {
	if !t.Headers {
		return nil
	}
	id := sha256.Sum256([]byte(subject))
	return map[string][]string{
		"Content-Type": {"application/json"},
		"Tenant-Id":    {"acme"},
		traceHeader:    {fmt.Sprintf("00-%x-%x-01", id[:16], id[16:24])},
	}
}

func newPayload(size int) []byte { return bytes.Repeat([]byte{payloadByte}, size) }

// verifyMsg is the work of every handler: it reads each byte of the subject, the
// value of traceHeader and the payload, and exits if one is not of t's format.
func (t *traffic) verifyMsg(subject, trace string, data []byte) {
	if strings.Count(subject, ".") < 4 || (strings.Count(trace, "-") == 3) != t.Headers ||
		bytes.Count(data, []byte{payloadByte}) != len(data) {
		log.Fatalf("corrupt message: subject %q, %s %q, payload %.64q", subject, traceHeader, trace, data)
	}
}

// newCycle returns the messages that a workload repeats: about chunkSize bytes of
// payload, with each size equally often and each of t.Subjects at least once. The
// subjects are in a pseudorandom order that is the same in every process.
func (t traffic) newCycle() []message {
	data := newPayload(slices.Max(t.Sizes))
	var cycle []message
	for total := 0; len(cycle) < t.Subjects || len(cycle)%len(t.Sizes) != 0 || total < chunkSize && len(cycle) < maxCycleLength; {
		size := t.Sizes[len(cycle)%len(t.Sizes)]
		cycle = append(cycle, message{data: data[:size]})
		total += size
	}
	for i, index := range rand.New(rand.NewPCG(1, 2)).Perm(len(cycle)) {
		cycle[i].subject = t.formatSubject(index % cmp.Or(t.Subjects, len(cycle)))
	}
	return cycle
}

// iterateCycle returns a function that returns the next message of t's cycle.
func (t traffic) iterateCycle() (next func() message) {
	cycle, index := t.newCycle(), -1
	return func() message {
		if index++; index == len(cycle) {
			index = 0
		}
		return cycle[index]
	}
}

// encodeFrame encodes m as the server delivers it to sid or, if sid is empty, as a
// client publishes it.
func (t traffic) encodeFrame(m message, sid string) []byte {
	fields := []string{"PUB", m.subject}
	if sid != "" {
		fields = []string{"MSG", m.subject, sid}
	}
	if t.Reply {
		fields = append(fields, replySubject)
	}
	var block string
	if t.Headers {
		block = "NATS/1.0\r\n"
		for name, values := range t.newHeader(m.subject) {
			block += name + ": " + values[0] + "\r\n"
		}
		block += "\r\n"
		fields[0] = "H" + fields[0]
		fields = append(fields, fmt.Sprint(len(block)))
	}
	return fmt.Appendf(nil, "%s %d\r\n%s%s\r\n", strings.Join(fields, " "), len(block)+len(m.data), block, m.data)
}

// frameCycle is a repeating sequence of pre-encoded frames.
type frameCycle struct {
	data    []byte
	offsets []int // frame i is data[offsets[i]:offsets[i+1]]
	next    int
}

// newFrameCycle encodes each message of cycle with frame, and repeats them up to
// at least chunkSize bytes.
func newFrameCycle(cycle []message, frame func(message) []byte) *frameCycle {
	t := &frameCycle{offsets: []int{0}}
	for len(t.data) < chunkSize {
		for _, m := range cycle {
			t.data = append(t.data, frame(m)...)
			t.offsets = append(t.offsets, len(t.data))
		}
	}
	return t
}

// writeFrames passes the next n frames to write, complete and about chunkSize
// bytes per call.
func (t *frameCycle) writeFrames(n int, write func([]byte)) {
	frames := len(t.offsets) - 1
	for n > 0 {
		chunkEnd, _ := slices.BinarySearch(t.offsets, t.offsets[t.next]+chunkSize)
		end := min(t.next+n, chunkEnd, frames)
		write(t.data[t.offsets[t.next]:t.offsets[end]])
		n -= end - t.next
		t.next = end % frames
	}
}
