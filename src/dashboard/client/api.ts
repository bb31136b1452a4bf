import { useEffect, useState } from 'preact/hooks';
import type { QueueView, Reads, Write } from '../views.ts';

export type Params = [name: string, value: string][];

/** Calls go to the page's own URL, so they keep its path and any token in its query. */
async function call<T>(method: string, api: string, params: Params): Promise<T> {
  const url = new URL(location.pathname + location.search, location.origin);
  for (const [name, value] of [['api', api], ...params] as Params) url.searchParams.append(name, value);
  const response = await fetch(url, { method });
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

export const write = (api: Write, params: Params): Promise<number | null> => call('POST', api, params);

/** Reads again whenever `version` changes, and after `every` milliseconds while the page can be seen. */
export function useRead<Name extends keyof Reads>(
  api: Name,
  params: Params,
  version: unknown,
  every?: number,
): { data?: Reads[Name]; error?: string } {
  const key = JSON.stringify([api, params]);
  const [state, setState] = useState<{ key: string; data?: Reads[Name]; error?: string }>({ key });
  useEffect(() => {
    let timer: number | undefined;
    let current = true;
    const load = async (first: boolean): Promise<void> => {
      try {
        const data = first || !document.hidden ? await call<Reads[Name]>('GET', api, params) : undefined;
        if (current && data) setState({ key, data });
      } catch (error) {
        if (current) setState((old) => ({ ...(old.key === key ? old : { key }), error: (error as Error).message }));
      }
      if (current && every) timer = setTimeout(load, every, false);
    };
    void load(true);
    return () => {
      current = false;
      clearTimeout(timer);
    };
  }, [key, version]);
  return state.key === key ? state : {};
}

export interface PanelProps {
  queue: QueueView;
  /** Changes after every write. */
  version: number;
  /** Absent if the dashboard is read-only. */
  act: ((api: Write, params: Params) => void) | undefined;
}
