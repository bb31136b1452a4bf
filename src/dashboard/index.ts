import type { IncomingMessage, ServerResponse } from 'node:http';
import { getRequestListener } from '@hono/node-server';
import type { Source } from '../admin/find-queues.ts';
import { codeOf, errorMessage } from '../util/errors.ts';
import * as opt from '../util/options.ts';
import { createApi } from './api.ts';
import { PAGE, POLICY } from './page.ts';

export type { Source };

export interface DashboardOptions {
  /** Workers, or `{ backend, queues }`. */
  sources: readonly Source[];
  /** Decides on every request. Only `true` lets it in. A `Response`, such as a redirect to your login, is sent as it is. */
  authorize(request: Request): boolean | Response | Promise<boolean | Response>;
  /** Refuses redrive, delete and pause. Default false. */
  readOnly?: boolean;
  /** Names of payload fields and headers, at any depth and in any case, whose values are never sent to the browser. */
  hideFields?: readonly string[];
}

export interface Dashboard {
  /** A standard fetch handler. It ignores the path, so it can be mounted anywhere. */
  (request: Request): Promise<Response>;
  /** The same for `node:http`, Express and Fastify. */
  readonly node: (request: IncomingMessage, response: ServerResponse) => Promise<void>;
}

const rules = {
  sources: opt.listOf(opt.objectWith<Source>('backend', 'a worker, or { backend, queues }')),
  authorize: opt.callback<DashboardOptions['authorize']>(),
  readOnly: opt.flag,
  hideFields: opt.listOf(opt.text),
};

const HEADERS = {
  'cache-control': 'no-store',
  'x-content-type-options': 'nosniff',
  'referrer-policy': 'strict-origin',
};

function refuse(status: number, error: string): Response {
  return Response.json({ error }, { status, headers: HEADERS });
}

/** Browsers say where a request comes from, and no page can change that. */
function isSameOrigin({ headers, url }: Request): boolean {
  const site = headers.get('sec-fetch-site');
  if (site) return site === 'same-origin';
  const origin = headers.get('origin') ?? '';
  return URL.canParse(origin) && new URL(origin).host === (headers.get('x-forwarded-host') ?? new URL(url).host);
}

/** Creates the dashboard. All that a request says is in its query, so no body parser in front of it can interfere. */
export function createDashboard(options: DashboardOptions): Dashboard {
  const { readOnly = false, hideFields = [], ...read } = opt.parseOptions('createDashboard', options, rules);
  const authorize = opt.required('createDashboard: authorize', read.authorize);
  const hidden = new Set(hideFields.map((name) => name.toLowerCase()));
  const { reads, writes } = createApi(opt.required('createDashboard: sources', read.sources), hidden, readOnly);

  async function handler(request: Request): Promise<Response> {
    const verdict = await authorize(request);
    if (verdict !== true)
      return verdict instanceof Response
        ? verdict
        : refuse(403, 'Not allowed. Sign in, or use the whole URL that holdfast dashboard printed');
    const params = new URL(request.url).searchParams;
    const name = params.get('api');
    const writing = request.method === 'POST';
    if (name === null && !writing) {
      return new Response(PAGE, {
        headers: { ...HEADERS, 'content-type': 'text/html; charset=utf-8', 'content-security-policy': POLICY },
      });
    }
    const call = new Map(Object.entries(writing ? writes : reads)).get(name ?? '');
    if (!call) return refuse(404, 'There is no such call');
    if (writing && readOnly) return refuse(403, 'This dashboard is read-only');
    if (writing && !isSameOrigin(request)) return refuse(403, 'A change must come from the dashboard itself');
    try {
      return Response.json((await call(params)) ?? null, { headers: HEADERS });
    } catch (error) {
      return refuse(codeOf(error) === 'invalid-option' ? 400 : 500, errorMessage(error));
    }
  }

  return Object.assign(handler, { node: getRequestListener(handler, { overrideGlobalObjects: false }) });
}
