import type { JSX } from 'preact';
import type { PanelProps } from './api.ts';
import { Chart, type Point, STATES } from './chart.tsx';
import { DeadLetters } from './dead.tsx';
import { count } from './format.tsx';
import { Upcoming } from './upcoming.tsx';

export function Queue({ points, ...props }: PanelProps & { points: readonly Point[] }): JSX.Element {
  const { queue, act } = props;
  return (
    <main>
      <header>
        <h2>
          {queue.name} <span class="badge">{queue.backend}</span>{' '}
          {queue.paused && <span class="badge paused">paused</span>}
        </h2>
        {act && (
          <button type="button" onClick={() => act(queue.paused ? 'resume' : 'pause', [['queue', queue.key]])}>
            {queue.paused ? 'Resume' : 'Pause'} queue
          </button>
        )}
      </header>
      {queue.error && <p class="error">{queue.error}</p>}
      <section class="card" aria-label="Counts">
        <dl class="counts">
          {STATES.map((state) => (
            <div
              key={state}
              class={state}
              title={queue.counts?.[state] === null ? `${queue.backend} does not tell` : undefined}
            >
              <dt>{state}</dt>
              <dd>{count(queue.counts?.[state])}</dd>
            </div>
          ))}
        </dl>
        <Chart points={points} />
      </section>
      <DeadLetters {...props} />
      <Upcoming {...props} />
    </main>
  );
}
