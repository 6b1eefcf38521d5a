package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strconv"
	"time"

	"github.com/mayfly-go/nats"
	"github.com/mayfly-go/nats/jetstream"
	"github.com/mayfly-go/nats/micro"
)

// Order is the request to orders.create. The caller chooses the ID, so that a
// repeated request creates no second order.
type Order struct {
	ID, Item   string
	Quantity   int
	Attachment []byte
}

// Job is an accepted order in the work queue, and the response to orders.create.
type Job struct {
	ID, Item             string
	Quantity, TotalCents int
	AttachmentName       string
}

var (
	errInvalidOrder = &micro.ServiceError{Code: "400", Description: "an order needs an ID, an item and a quantity from 1 to 1000"}
	errUnknownItem  = &micro.ServiceError{Code: "404", Description: "unknown item"}
	errDuplicateID  = &micro.ServiceError{Code: "409", Description: "an order with this ID exists"}

	namePattern = regexp.MustCompile(`^[\w-]+$`)
)

// shipFunc sends an order and its attachment to the warehouse. It may be called
// again for the same job.
type shipFunc func(ctx context.Context, job Job, attachment []byte) error

type service struct {
	js          jetstream.JetStream
	prices      *jetstream.KeyValueCache
	locks       jetstream.KeyValue
	attachments jetstream.ObjectStore
	queue       jetstream.Consumer
	ship        shipFunc
}

// start begins to take orders and jobs on nc. Draining nc stops both.
func (s *service) start(ctx context.Context, nc *nats.Conn) (err error) {
	if s.js, err = jetstream.New(nc); err != nil {
		return err
	}
	prices, pricesErr := s.js.KeyValue(ctx, "prices")
	locks, locksErr := s.js.KeyValue(ctx, "locks")
	attachments, attachmentsErr := s.js.ObjectStore(ctx, "attachments")
	queue, queueErr := s.js.Consumer(ctx, "JOBS", "shipping")
	if err := errors.Join(pricesErr, locksErr, attachmentsErr, queueErr); err != nil {
		return err
	}
	s.locks, s.attachments, s.queue = locks, attachments, queue
	if s.prices, err = jetstream.NewKeyValueCache(ctx, prices); err != nil {
		return err
	}
	if _, err := queue.Handle(s.shipOrder, nats.Workers(4), jetstream.DeadLetter("failed.shipping")); err != nil {
		return err
	}
	api, err := micro.AddService(nc, micro.Config{Name: "orders", Version: "1.0.0"})
	if err != nil {
		return err
	}
	return api.AddGroup("orders").AddEndpoint("create", micro.JSONHandler(s.createOrder),
		micro.WithEndpointHandleOptions(nats.Workers(16)))
}

// createOrder prices order from the cache, and returns once it is stored.
func (s *service) createOrder(ctx context.Context, order Order) (Job, error) {
	if !namePattern.MatchString(order.ID) || !namePattern.MatchString(order.Item) || order.Quantity < 1 || order.Quantity > 1000 {
		return Job{}, errInvalidOrder
	}
	price, err := s.prices.Get(order.Item)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return Job{}, errUnknownItem
	} else if err != nil {
		return Job{}, err
	}
	cents, err := strconv.Atoi(string(price.Value()))
	if err != nil {
		return Job{}, fmt.Errorf("price of %s: %w", order.Item, err)
	}

	// With the digest in its name, a duplicate order cannot change the attachment.
	job := Job{order.ID, order.Item, order.Quantity, cents * order.Quantity, fmt.Sprintf("%s/%x", order.ID, sha256.Sum256(order.Attachment))}
	if _, err := s.attachments.PutBytes(ctx, job.AttachmentName, order.Attachment); err != nil {
		return Job{}, err
	}
	data, err := json.Marshal(job)
	if err != nil {
		return Job{}, err
	}
	ack, err := s.js.Publish(ctx, "jobs.shipping", data, jetstream.WithMsgID(order.ID))
	if err == nil && ack.Duplicate {
		return Job{}, errDuplicateID
	}
	return job, err
}

// shipOrder is retried with backoff when it fails. After the last attempt, or a
// permanent error, the job moves to the dead-letter subject.
func (s *service) shipOrder(ctx context.Context, m jetstream.Msg) error {
	var job Job
	if err := json.Unmarshal(m.Data(), &job); err != nil {
		return jetstream.Permanent(err)
	}
	attachment, err := s.attachments.GetBytes(ctx, job.AttachmentName)
	if err != nil {
		return err
	}
	return s.ship(ctx, job, attachment)
}

// reportAsLeader logs the backlog each minute, on one instance at a time, until ctx ends.
func (s *service) reportAsLeader(ctx context.Context, logger *slog.Logger) error {
	for ctx.Err() == nil {
		lease, err := jetstream.AcquireLease(ctx, s.locks, "reporter", 10*time.Second)
		if err != nil {
			return err
		}
		for ctx.Err() == nil && lease.Context().Err() == nil {
			if info, err := s.queue.Info(lease.Context()); err != nil {
				logger.Warn("reading the backlog", "error", err)
			} else {
				logger.Info("backlog", "jobs", info.NumPending+uint64(info.NumAckPending))
			}
			select {
			case <-time.After(time.Minute):
			case <-ctx.Done():
			case <-lease.Context().Done():
			}
		}
		if err := lease.Release(context.WithoutCancel(ctx)); err != nil {
			logger.Warn("releasing the lease", "error", err)
		}
	}
	return ctx.Err()
}
