package jetstream

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"sync/atomic"
	"time"

	"github.com/mayfly-go/nats"
)

// ObjectResult reads an object from its start. The last chunk is returned only
// once the digest is verified, so a reader that receives Size bytes has the
// right ones. Close and Error may be called concurrently with Read.
//
// Read fails with ErrDigestMismatch if a chunk is missing, repeated or altered,
// and with ErrObjectChanged if a put or a delete removed the chunks.
type ObjectResult interface {
	io.ReadCloser
	// Info returns the metadata of the version being read, and Error.
	Info() (*ObjectInfo, error)
	// Error returns the error that ended the read, or nil. io.EOF is not an error.
	Error() error
}

var errObjectReaderClosed = fmt.Errorf("nats: object reader: %w", fs.ErrClosed)

// objectVerifier compares an object's content, given in order, with its metadata.
type objectVerifier struct {
	info        *ObjectInfo
	expectedSum []byte
	digest      hash.Hash
	size        uint64 // the bytes added so far
}

func newObjectVerifier(info *ObjectInfo) (*objectVerifier, error) {
	v := &objectVerifier{info: info, digest: sha256.New()}
	if info.Digest == "" && info.Size == 0 { // A tombstone has no digest.
		v.expectedSum = v.digest.Sum(nil)
		return v, nil
	}
	var err error
	v.expectedSum, err = DecodeObjectDigest(info.Digest)
	return v, err
}

// add fails if data exceeds the object's size, or completes it with the wrong digest.
func (v *objectVerifier) add(data []byte) error {
	v.digest.Write(data)
	if v.size += uint64(len(data)); v.size >= v.info.Size {
		return v.checkComplete()
	}
	return nil
}

func (v *objectVerifier) checkComplete() error {
	if v.size != v.info.Size || !bytes.Equal(v.digest.Sum(nil), v.expectedSum) {
		return ErrDigestMismatch
	}
	return nil
}

// checkChunksPresent returns nil if the bucket has the number of chunks in info,
// and otherwise an error that says why it does not.
func (s *objectStore) checkChunksPresent(ctx context.Context, info *ObjectInfo) error {
	count, err := s.countChunks(ctx, info.NUID)
	if err != nil || count == uint64(info.Chunks) {
		return err
	}
	switch current, err := s.readRecord(ctx, info.Name); {
	case err != nil:
		return err
	case !current.isLive():
		return fmt.Errorf("%w: %w", ErrObjectChanged, ErrObjectNotFound)
	case !current.hasNUID(info.NUID):
		return ErrObjectChanged
	}
	return newChunkCountError(info, count)
}

// chunkIdleTimeout is how long a read waits for a chunk before it checks that the
// chunks still exist. A purge sends no notification.
const chunkIdleTimeout = time.Second

// chunkScan reads the chunks of one object in order.
type chunkScan struct {
	store  *objectStore
	info   *ObjectInfo
	reader *pushReader
}

func (s *objectStore) openChunkScan(ctx context.Context, info *ObjectInfo, isHeadersOnly bool) (*chunkScan, error) {
	reader, err := s.retry(ctx, func(ctx context.Context) (*pushReader, error) {
		return s.js.openPushReader(ctx, s.stream.name, pushReaderConfig{
			FilterSubjects: []string{s.chunkPrefix + info.NUID}, HeadersOnly: isHeadersOnly,
		})
	})
	if err != nil {
		return nil, err
	}
	// The consumer may be on a replica that lags, so only the leader's count is conclusive.
	if reader.info().NumPending != uint64(info.Chunks) {
		if err := s.checkChunksPresent(ctx, info); err != nil {
			reader.stop()
			return nil, err
		}
	}
	return &chunkScan{s, info, reader}, nil
}

// next must be called at most info.Chunks times. The stall timeout starts with
// each call, so the application can take any time between calls.
func (c *chunkScan) next(ctx context.Context) (*msg, error) {
	for start := time.Now(); ; {
		switch m, err := c.reader.next(ctx, chunkIdleTimeout); {
		case err == errReaderRecreated:
		case errors.Is(err, ErrConsumerDeleted) || errors.Is(err, ErrStreamRecreated):
			return nil, fmt.Errorf("%w: %w", ErrBucketNotFound, err)
		case err != errReaderCaughtUp && err != nats.ErrTimeout:
			return m, err
		case time.Since(start) >= c.store.stream.getStallTimeout():
			return nil, c.store.stream.newStallError()
		case c.store.js.nc.IsReconnecting():
		default:
			if err := c.checkPresent(ctx); err != nil {
				return nil, err
			}
		}
	}
}

// checkPresent is checkChunksPresent without a long wait, since chunks can arrive meanwhile.
func (c *chunkScan) checkPresent(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.store.js.opts.DefaultTimeout)
	defer cancel()
	if err := c.store.checkChunksPresent(ctx, c.info); !isTransientError(err) {
		return err
	}
	return nil
}

// objectDownload implements ObjectResult. It has no goroutine: each Read takes
// chunks from the consumer, whose flow control follows that.
type objectDownload struct {
	ctx    context.Context
	cancel context.CancelCauseFunc // stops scan
	info   *ObjectInfo
	err    atomic.Pointer[error] // final, and never io.EOF

	// Only the reading goroutine uses these.
	scan       *chunkScan // nil if the object has no chunks
	verifier   *objectVerifier
	chunkCount uint32
	unread     []byte // the rest of the latest chunk
}

func (s *objectStore) startDownload(ctx context.Context, info *ObjectInfo) (*objectDownload, error) {
	verifier, err := newObjectVerifier(info)
	if err != nil {
		return nil, err
	}
	d := &objectDownload{info: info, verifier: verifier}
	if info.Chunks == 0 {
		err = verifier.checkComplete()
	} else {
		d.scan, err = s.openChunkScan(ctx, info, false)
	}
	if err != nil {
		return nil, err
	}
	d.ctx, d.cancel = context.WithCancelCause(ctx)
	if d.scan != nil {
		context.AfterFunc(d.ctx, d.scan.reader.stop)
	}
	return d, nil
}

// readChunk returns the next chunk, which the caller may keep, or io.EOF.
func (d *objectDownload) readChunk() ([]byte, error) {
	if err := d.Error(); err != nil {
		return nil, err
	}
	if d.chunkCount == d.info.Chunks {
		return nil, io.EOF
	}
	data, err := d.receiveChunk()
	if err != nil {
		if d.ctx.Err() != nil {
			err = getObjectReadError(d.ctx)
		}
		d.err.Store(&err)
		data = nil
	}
	if err != nil || d.chunkCount == d.info.Chunks {
		d.stop()
	}
	return data, err
}

func (d *objectDownload) receiveChunk() ([]byte, error) {
	if err := d.ctx.Err(); err != nil {
		return nil, err
	}
	m, err := d.scan.next(d.ctx)
	if err != nil {
		return nil, err
	}
	d.chunkCount++
	if err := d.verifier.add(m.Data()); err != nil || d.chunkCount < d.info.Chunks {
		return m.Data(), err
	}
	return m.Data(), d.verifier.checkComplete()
}

// getObjectReadError returns why the context of a reader has ended.
func getObjectReadError(ctx context.Context) error {
	if context.Cause(ctx) == errObjectReaderClosed {
		return errObjectReaderClosed
	}
	return ctx.Err()
}

func (d *objectDownload) Read(p []byte) (n int, err error) {
	for len(d.unread) == 0 && len(p) > 0 {
		if d.unread, err = d.readChunk(); err != nil {
			return 0, err
		}
	}
	n = copy(p, d.unread)
	d.unread = d.unread[n:]
	return n, nil
}

// WriteTo lets io.Copy write each chunk without copying it.
func (d *objectDownload) WriteTo(w io.Writer) (total int64, err error) {
	for {
		if len(d.unread) > 0 {
			n, err := w.Write(d.unread)
			d.unread, total = d.unread[n:], total+int64(n)
			if err != nil {
				return total, err
			}
			if len(d.unread) > 0 {
				return total, io.ErrShortWrite
			}
		}
		if d.unread, err = d.readChunk(); err == io.EOF {
			return total, nil
		} else if err != nil {
			return total, err
		}
	}
}

// stop sends the deletion of the consumer before it returns, so that closing the
// connection next leaves none behind.
func (d *objectDownload) stop() {
	d.cancel(errObjectReaderClosed)
	if d.scan != nil {
		d.scan.reader.stop()
	}
}

func (d *objectDownload) Close() error { d.stop(); return nil }

func (d *objectDownload) Info() (*ObjectInfo, error) { return new(*d.info), d.Error() }

func (d *objectDownload) Error() error {
	if err := d.err.Load(); err != nil {
		return *err
	}
	return nil
}
