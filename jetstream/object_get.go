package jetstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/nats-io/nuid"
)

// maxObjectReadAttempts limits how often a read starts again because the object was replaced.
const maxObjectReadAttempts = 16

// readLatest calls read with the object that name refers to, and again with the
// new version if read fails with ErrObjectChanged.
func (s *objectStore) readLatest[R any](ctx context.Context, name string, opts []GetObjectOpt,
	read func(*objectStore, *ObjectInfo) (R, error),
) (result R, err error) {
	var query objectQuery
	if err := applyOptions(&query, opts); err != nil {
		return result, err
	}
	for range maxObjectReadAttempts {
		store, info, resolveErr := s.resolveLinks(ctx, name, query)
		if resolveErr != nil {
			return result, resolveErr
		}
		if result, err = read(store, info); !errors.Is(err, ErrObjectChanged) {
			break
		}
	}
	return result, err
}

func (s *objectStore) Get(ctx context.Context, name string, opts ...GetObjectOpt) (ObjectResult, error) {
	return s.readLatest(ctx, name, opts, func(s *objectStore, info *ObjectInfo) (ObjectResult, error) {
		download, err := s.startDownload(ctx, info)
		if err != nil {
			return nil, err
		}
		return download, nil
	})
}

func (s *objectStore) GetBytes(ctx context.Context, name string, opts ...GetObjectOpt) ([]byte, error) {
	return s.readLatest(ctx, name, opts, func(s *objectStore, info *ObjectInfo) ([]byte, error) {
		content := bytes.NewBuffer([]byte{})
		if err := s.loadContent(ctx, info, content); err != nil {
			return nil, err
		}
		return content.Bytes(), nil
	})
}

func (s *objectStore) GetString(ctx context.Context, name string, opts ...GetObjectOpt) (string, error) {
	return s.readLatest(ctx, name, opts, func(s *objectStore, info *ObjectInfo) (string, error) {
		var content strings.Builder
		if err := s.loadContent(ctx, info, &content); err != nil {
			return "", err
		}
		return content.String(), nil
	})
}

// loadContent reads an object into one allocation in content. Anyone who can
// write to the bucket controls info.Size, so it allocates only after a
// sixteenth of that size has arrived.
func (s *objectStore) loadContent(ctx context.Context, info *ObjectInfo, content interface {
	io.Writer
	Grow(int)
},
) error {
	const maxAllocationRatio = 16
	download, err := s.startDownload(ctx, info)
	if err != nil {
		return err
	}
	defer download.Close()
	var head [][]byte
	for download.verifier.size < info.Size/maxAllocationRatio {
		chunk, err := download.readChunk()
		if err != nil {
			return err
		}
		head = append(head, chunk)
	}
	if info.Size > math.MaxInt {
		return fmt.Errorf("nats: object %q of %d bytes exceeds the address space; use Get", info.Name, info.Size)
	}
	content.Grow(int(info.Size))
	for _, chunk := range head {
		_, _ = content.Write(chunk) // Writing to memory does not fail.
	}
	_, err = download.WriteTo(content)
	return err
}

func (s *objectStore) GetFile(ctx context.Context, name, path string, opts ...GetObjectOpt) error {
	existing, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !existing.Mode().IsRegular():
		return s.copyToSpecialFile(ctx, name, path, opts)
	default:
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return err
		}
	}
	_, err = s.readLatest(ctx, name, opts, func(s *objectStore, info *ObjectInfo) (struct{}, error) {
		download, err := s.startDownload(ctx, info)
		if err == nil {
			defer download.Close()
			err = replaceFile(path, existing, download)
		}
		return struct{}{}, err
	})
	return err
}

// copyToSpecialFile writes to a device or a named pipe, which must not be replaced.
func (s *objectStore) copyToSpecialFile(ctx context.Context, name, path string, opts []GetObjectOpt) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	result, err := s.Get(ctx, name, opts...)
	if err != nil {
		return err
	}
	defer result.Close()
	_, err = io.Copy(file, result)
	return err
}

// replaceFile atomically gives path the content. It keeps the permissions of
// existing, which is nil for a new file.
func replaceFile(path string, existing fs.FileInfo, content io.WriterTo) (err error) {
	mode := fs.FileMode(0o666)
	if existing != nil {
		mode = existing.Mode().Perm()
	}
	file, err := os.OpenFile(filepath.Join(filepath.Dir(path), "."+nuid.Next()+".tmp"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return fmt.Errorf("nats: creating a temporary file for %s: %w", path, err)
	}
	defer func() {
		if err != nil {
			_ = file.Close()
			_ = os.Remove(file.Name())
		}
	}()
	if existing != nil { // The umask has applied to mode.
		if err := file.Chmod(mode); err != nil {
			return err
		}
	}
	if _, err := content.WriteTo(file); err != nil {
		return err
	}
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
