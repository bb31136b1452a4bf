// The names that the manual's examples use without importing or defining them.
import type * as holdfast from 'holdfast';

declare global {
  const createAdmin: typeof holdfast.createAdmin;
  const createProducer: typeof holdfast.createProducer;
  const createWorker: typeof holdfast.createWorker;
  const handle: typeof holdfast.handle;
  const handleBatch: typeof holdfast.handleBatch;
  const schedule: typeof holdfast.schedule;

  const backend: holdfast.Backend;
  const producer: holdfast.Producer;
  const worker: holdfast.Worker;
  const admin: holdfast.Admin;
  const queues: { emails: holdfast.Queue<'shop.emails'> };
  const sendEmail: holdfast.Job<{ to: string }, { to: string }, 'shop.emails'>;
  const deliver: (email: { to: string }) => Promise<void>;
  const isOperator: (cookie: string | null) => Promise<boolean>;

  const express: import('express').Express;
  const fastify: import('fastify').FastifyInstance;
  const hono: import('hono').Hono;
}
