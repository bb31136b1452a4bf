import { type JSX, render } from 'preact';
import { useEffect, useMemo, useRef, useState } from 'preact/hooks';
import type { Overview, Write } from '../views.ts';
import { type Params, useRead, write } from './api.ts';
import { type Point, SPAN, STATES } from './chart.tsx';
import { count, plural } from './format.tsx';
import { Queue } from './queue.tsx';

const DONE: Record<Write, (changed: number) => string> = {
  redrive: (changed) => `Sent ${plural(changed, 'job')} again`,
  purge: (changed) => `Deleted ${plural(changed, 'dead letter')}`,
  pause: () => 'Paused for all workers',
  resume: () => 'Resumed',
};

/** The counts of every queue since the page was opened. */
function useHistory(overview: Overview | undefined): Map<string, Point[]> {
  const history = useRef(new Map<string, Point[]>()).current;
  return useMemo(() => {
    const time = Date.now();
    for (const { key, counts } of overview?.queues ?? []) {
      const recent = history.get(key)?.filter((point) => point.time > time - SPAN) ?? [];
      history.set(key, counts ? [...recent, { ...counts, time }] : recent);
    }
    return history;
  }, [overview]);
}

function App(): JSX.Element {
  const [version, setVersion] = useState(0);
  const [hash, setHash] = useState(location.hash);
  const [notice, setNotice] = useState('');
  const { data, error } = useRead('overview', [], version, 1000);
  const history = useHistory(data);
  useEffect(() => addEventListener('hashchange', () => setHash(location.hash)), []);
  useEffect(() => {
    const timer = setTimeout(setNotice, 6000, '');
    return () => clearTimeout(timer);
  }, [notice]);

  const act = async (api: Write, params: Params): Promise<void> => {
    setNotice('Working…');
    setNotice(
      await write(api, params).then(
        (changed) => DONE[api](changed ?? 0),
        (failure) => `That failed: ${failure.message}`,
      ),
    );
    setVersion((old) => old + 1);
  };

  const linkTo = (key: string): string => `#${encodeURIComponent(key)}`;
  const chosen = data?.queues.find(({ key }) => linkTo(key) === hash) ?? data?.queues[0];
  return (
    <>
      <nav aria-label="Queues">
        <h1>holdfast {data?.readOnly && <span class="badge">read-only</span>}</h1>
        {error && <p class="error">Cannot refresh: {error}</p>}
        {data?.queues.length === 0 && <p class="empty">There are no queues yet.</p>}
        <ul>
          {data?.queues.map((queue) => (
            <li key={queue.key}>
              <a href={linkTo(queue.key)} aria-current={queue === chosen ? 'page' : undefined}>
                <span class="title">
                  {queue.name} {queue.paused && <span class="badge paused">paused</span>}
                </span>
                <span class="tally">
                  {STATES.map((state) => (
                    <span key={state} class={queue.counts?.[state] ? state : undefined}>
                      {count(queue.counts?.[state])} {state}
                    </span>
                  ))}
                </span>
              </a>
            </li>
          ))}
        </ul>
      </nav>
      {chosen && (
        <Queue
          key={chosen.key}
          queue={chosen}
          points={history.get(chosen.key) ?? []}
          version={version}
          act={data?.readOnly ? undefined : act}
        />
      )}
      <output>{notice}</output>
    </>
  );
}

render(<App />, document.body);
