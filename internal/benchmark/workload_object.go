package main

import (
	"bytes"
	"context"
	"io"
	"runtime"
	"strconv"
)

const (
	objectSize       = 256 * miB
	warmUpObjectSize = 4 * miB
)

// payloadReader is an endless source of payloadByte.
type payloadReader struct{ block []byte }

func (r payloadReader) Read(p []byte) (int, error) { return copy(p, r.block), nil }

func newObjectReader(size int) io.Reader {
	return io.LimitReader(payloadReader{newPayload(min(size, chunkSize))}, int64(size))
}

// formatObjectName returns the name of the object that has size bytes.
func formatObjectName(size int) string { return "object-" + strconv.Itoa(size) }

// connectObjects starts a server, and connects to its object store with a context
// whose deadline replaces the library's default timeout.
func connectObjects(lib library) (objectClient, *peer, context.CancelFunc) {
	p := peerSpec{}.startJetStream(small)
	ctx, cancel := context.WithTimeout(context.Background(), sampleTimeout)
	return lib.connectObjects(ctx, p.endpoint), p, cancel
}

// objectPutWorkload measures one streaming Put of objectSize bytes.
type objectPutWorkload struct{}

func (objectPutWorkload) run(b *meter, lib library) {
	store, p, cancel := connectObjects(lib)
	defer cancel()
	put := func(size int) { store.put(formatObjectName(size), newObjectReader(size)) }
	put(warmUpObjectSize)
	b.measure(1, func() { put(b.scale(objectSize)) })
	verifyCount("object bytes stored", p.counts().ObjectBytes, warmUpObjectSize+b.scale(objectSize))
}

// objectReadWorkload measures one read of an object of objectSize bytes. The peer
// stores it, so both libraries read the same chunks.
type objectReadWorkload func(store objectClient, name string, size int)

func (w objectReadWorkload) run(b *meter, lib library) {
	store, p, cancel := connectObjects(lib)
	defer cancel()
	size := b.scale(objectSize)
	p.execute(command{ObjectSize: warmUpObjectSize})
	p.execute(command{ObjectSize: size})
	w(store, formatObjectName(warmUpObjectSize), warmUpObjectSize)
	b.measure(1, func() { w(store, formatObjectName(size), size) })
}

// The libraries verify the digest of an object that is read completely.

func getObjectBytes(store objectClient, name string, size int) {
	verifyCount("bytes in an object", len(store.getBytes(name)), size)
}

func streamObject(store objectClient, name string, size int) {
	r := store.get(name)
	verifyCount("bytes in an object", int(must(io.Copy(io.Discard, r))), size)
	exitOnError(r.Close())
}

func readObjectRange(store objectClient, name string, size int) {
	buf := make([]byte, miB)
	store.readAt(name, buf, int64(size-len(buf))/2)
	verifyCount("payload bytes in a range", bytes.Count(buf, []byte{payloadByte}), len(buf))
}

// storedObjects have 1 KiB each, and are put, read and listed. The memory includes
// the result of List.
type storedObjects int

func (n storedObjects) run(b *meter, lib library) {
	store, _, cancel := connectObjects(lib)
	defer cancel()
	var infos any
	b.measureFootprint(int(n), func() {
		for _, name := range newKeyNames(int(n)) {
			store.put(name, newObjectReader(kiB))
			getObjectBytes(store, name, kiB)
		}
		var count int
		infos, count = store.list()
		verifyCount("objects listed", count, int(n))
	})
	runtime.KeepAlive(infos)
	runtime.KeepAlive(store)
}
