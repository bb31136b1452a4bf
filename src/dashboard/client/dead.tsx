import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import { type GroupView, PAGE_SIZE } from '../views.ts';
import type { PanelProps } from './api.ts';
import { type Params, useRead } from './api.ts';
import { count, plural, When } from './format.tsx';
import { Job } from './job.tsx';

const filterOf = (group: GroupView | undefined): Params =>
  group
    ? [
        ['name', group.name],
        ['cause', group.cause],
        ['reason', group.reason],
      ]
    : [];

export function DeadLetters({ queue, version, act }: PanelProps): JSX.Element {
  const [wanted, setWanted] = useState('');
  const [page, setPage] = useState(0);
  const [ticked, setTicked] = useState<string[]>([]);
  const own: Params = [['queue', queue.key]];
  const groups = useRead('groups', own, `${version} ${queue.counts?.dead}`, 3000);
  const group = groups.data?.largest.find((one) => `${filterOf(one)}` === wanted);
  const total = group?.count ?? groups.data?.total ?? queue.counts?.dead ?? 0;
  const offset = Math.min(page, Math.max(0, Math.ceil(total / PAGE_SIZE) - 1)) * PAGE_SIZE;
  const letters = useRead('dead', [...own, ...filterOf(group), ['offset', `${offset}`]], `${version} ${total}`);
  const selected = ticked.filter((id) => letters.data?.some((letter) => letter.id === id));

  const choose = (next: GroupView | undefined): void => {
    setWanted(`${filterOf(next)}`);
    setPage(0);
  };

  /** With ids it acts on those, and without on all that was counted in the matching groups. */
  const buttons = (ids: string[], what: string): JSX.Element | undefined => {
    const shown: Params = [...filterOf(group), ['diedBy', `${groups.data?.lastDiedAt}`], ['limit', `${total}`]];
    const params = [...own, ...(ids.length > 0 ? ids.map((id): Params[number] => ['id', id]) : shown)];
    const question = `Delete ${plural(ids.length || total, 'dead letter')} of ${queue.name} for good?`;
    return (
      act && (
        <div class="actions">
          <button type="button" class="primary" onClick={() => act('redrive', params)}>
            Redrive {what}
          </button>
          <button type="button" class="danger" onClick={() => confirm(question) && act('purge', params)}>
            Delete {what}
          </button>
        </div>
      )
    );
  };

  const error = groups.error ?? letters.error;
  return (
    <section class="card" aria-labelledby="dead-letters">
      <header>
        <h3 id="dead-letters">Dead letters</h3>
        {total > 0 &&
          groups.data &&
          buttons(selected, selected.length > 0 ? `${selected.length} selected` : `all ${count(total)}`)}
      </header>
      {error && <p class="error">{error}</p>}
      {total === 0 && groups.data && <p class="empty">None. Jobs that fail for good will show here.</p>}
      <ul class="groups" aria-label="By error">
        {groups.data?.largest.map((one) => (
          <li key={`${filterOf(one)}`}>
            <button type="button" aria-pressed={one === group} onClick={() => choose(one === group ? undefined : one)}>
              <b>{count(one.count)}</b>
              <span class="title">{one.example}</span>
              <span class="meta">
                <span class="badge">{one.cause}</span> {one.name} · <When time={one.lastDiedAt} />
              </span>
            </button>
          </li>
        ))}
      </ul>
      <ul class="jobs">
        {letters.data?.map((letter) => (
          <li key={letter.id}>
            {act && (
              <input
                type="checkbox"
                aria-label={`Select ${letter.id}`}
                checked={selected.includes(letter.id)}
                onChange={({ currentTarget }) =>
                  setTicked(
                    currentTarget.checked ? [...selected, letter.id] : selected.filter((id) => id !== letter.id),
                  )
                }
              />
            )}
            <Job job={letter} title={letter.reason} time={letter.diedAt}>
              {buttons([letter.id], 'this one')}
            </Job>
          </li>
        ))}
      </ul>
      {total > PAGE_SIZE && (
        <footer>
          <span class="meta">
            {count(offset + 1)} to {count(Math.min(total, offset + PAGE_SIZE))} of {count(total)}, oldest first
          </span>
          <div class="actions">
            <button type="button" disabled={offset === 0} onClick={() => setPage(offset / PAGE_SIZE - 1)}>
              Previous
            </button>
            <button
              type="button"
              disabled={offset + PAGE_SIZE >= total}
              onClick={() => setPage(offset / PAGE_SIZE + 1)}
            >
              Next
            </button>
          </div>
        </footer>
      )}
    </section>
  );
}
