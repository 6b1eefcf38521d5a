package jetstream

import (
	"cmp"
	"context"

	"github.com/nats-io/nuid"
)

// writeRecord is an objectWrite that needs no cleanup.
func (s *objectStore) writeRecord(ctx context.Context, name string, build func(*objectRecord) (*ObjectInfo, error)) (*ObjectInfo, error) {
	ctx, cancel := s.js.withDefaultTimeout(ctx)
	defer cancel()
	w := &objectWrite{store: s, name: name, build: build}
	if err := w.commit(ctx); err != nil {
		return nil, err
	}
	return w.stored.info, nil
}

// newTombstone returns the record that marks meta's object as deleted. Any
// client that deletes the name again purges the chunks of id.
func newTombstone(meta ObjectMeta, id string) *ObjectInfo {
	return &ObjectInfo{ObjectMeta: meta, NUID: id, Deleted: true}
}

func (s *objectStore) Delete(ctx context.Context, name string) error {
	if name == "" {
		return ErrNameRequired
	}
	ctx, cancel := s.js.withDefaultTimeout(ctx)
	defer cancel()
	w := &objectWrite{store: s, name: name, build: func(current *objectRecord) (*ObjectInfo, error) {
		switch {
		case current.sequence == 0:
			return nil, ErrObjectNotFound
		case current.info == nil:
			return newTombstone(ObjectMeta{Name: name}, nuid.Next()), nil
		}
		return newTombstone(current.info.ObjectMeta, cmp.Or(current.info.NUID, nuid.Next())), nil
	}}
	_, err, cleanupErr := w.run(ctx, func(ctx context.Context) error {
		if w.stored == nil {
			return nil
		}
		if err := s.purgeChunks(ctx, w.stored.info.NUID); err != nil {
			return err
		}
		return w.publishDeferredTombstone(ctx)
	})
	return cmp.Or(err, cleanupErr)
}

func (s *objectStore) UpdateMeta(ctx context.Context, name string, meta ObjectMeta) error {
	switch {
	case name == "":
		return ErrNameRequired
	case meta.Name == "":
		return ErrBadObjectMeta
	}
	update := func(current *objectRecord) (*ObjectInfo, error) {
		if !current.isLive() {
			return nil, cmp.Or[error](current.decodeErr, ErrUpdateMetaDeleted)
		}
		info := *current.info
		info.ObjectMeta, info.Opts = meta, current.info.Opts
		return &info, nil
	}
	if meta.Name == name {
		_, err := s.writeRecord(ctx, name, update)
		return err
	}
	ctx, cancel := s.js.withDefaultTimeout(ctx)
	defer cancel()
	source, err := s.readRecord(ctx, name)
	if err != nil {
		return err
	}
	renamed, err := update(source)
	if err != nil {
		return err
	}
	return s.rename(ctx, name, renamed)
}

// rename stores renamed, and then deletes oldName without its chunks. In between
// both names share the chunks, so the second step must not be abandoned: if it
// fails, the new name is deleted instead.
func (s *objectStore) rename(ctx context.Context, oldName string, renamed *ObjectInfo) error {
	create := &objectWrite{store: s, name: renamed.Name, build: func(current *objectRecord) (*ObjectInfo, error) {
		if current.isLive() {
			return nil, ErrObjectAlreadyExists
		}
		return renamed, nil
	}}
	unlinkOld, unlinkNew := s.newUnlinkFunc(oldName, renamed.NUID), s.newUnlinkFunc(renamed.Name, renamed.NUID)
	var unlinkErr error
	_, err, cleanupErr := create.run(ctx, func(ctx context.Context) error {
		if create.stored == nil {
			return nil
		}
		if unlinkErr == nil {
			err := unlinkOld(ctx)
			if err != ErrObjectChanged && !isObjectRejection(err) {
				return err
			}
			unlinkErr = err
		}
		return cmp.Or(unlinkNew(ctx), unlinkErr)
	})
	return cmp.Or(err, cleanupErr)
}

// newUnlinkFunc returns an idempotent function that marks name as deleted and
// keeps its chunks. It fails with ErrObjectChanged unless name has the NUID id.
func (s *objectStore) newUnlinkFunc(name, id string) func(context.Context) error {
	w := &objectWrite{store: s, name: name, build: func(current *objectRecord) (*ObjectInfo, error) {
		if !current.hasNUID(id) {
			return nil, ErrObjectChanged
		}
		return newTombstone(current.info.ObjectMeta, nuid.Next()), nil
	}}
	return func(ctx context.Context) error {
		if err := w.commit(ctx); err != nil {
			return err
		}
		return w.publishDeferredTombstone(ctx)
	}
}

func (s *objectStore) AddLink(ctx context.Context, name string, target *ObjectInfo) (*ObjectInfo, error) {
	switch {
	case name == "":
		return nil, ErrNameRequired
	case target == nil || target.Name == "":
		return nil, ErrObjectRequired
	case target.Deleted:
		return nil, ErrNoLinkToDeleted
	case target.getLink() != nil:
		return nil, ErrNoLinkToLink
	}
	return s.writeLink(ctx, name, &ObjectLink{Bucket: target.Bucket, Name: target.Name})
}

func (s *objectStore) AddBucketLink(ctx context.Context, name string, bucket ObjectStore) (*ObjectInfo, error) {
	switch {
	case name == "":
		return nil, ErrNameRequired
	case bucket == nil:
		return nil, ErrBucketRequired
	}
	status, err := bucket.Status(ctx)
	if err != nil {
		return nil, err
	}
	return s.writeLink(ctx, name, &ObjectLink{Bucket: status.Bucket()})
}

func (s *objectStore) writeLink(ctx context.Context, name string, link *ObjectLink) (*ObjectInfo, error) {
	if checkObjectStoreName(link.Bucket) != nil {
		return nil, ErrBucketMalformed
	}
	return s.writeRecord(ctx, name, func(current *objectRecord) (*ObjectInfo, error) {
		if current.isLive() && current.info.getLink() == nil {
			return nil, ErrObjectAlreadyExists
		}
		return &ObjectInfo{Name: name, Opts: &ObjectMetaOptions{Link: link}, NUID: nuid.Next()}, nil
	})
}

// resolveLinks returns the object with content that name refers to, and its bucket.
func (s *objectStore) resolveLinks(ctx context.Context, name string, query objectQuery) (*objectStore, *ObjectInfo, error) {
	// A target can be deleted and then become a link itself, so cycles are possible.
	const maxLinkDepth = 8
	for range maxLinkDepth + 1 {
		info, err := s.getInfo(ctx, name, query)
		if err != nil {
			return nil, nil, err
		}
		link := info.getLink()
		switch {
		case link == nil || info.Deleted:
			return s, info, nil
		case link.Name == "":
			return nil, nil, ErrCantGetBucket
		case link.Bucket != s.bucket:
			other, err := s.js.ObjectStore(ctx, link.Bucket)
			if err != nil {
				return nil, nil, err
			}
			s = other.(*objectStore)
		}
		name = link.Name
	}
	return nil, nil, ErrNoLinkToLink
}
