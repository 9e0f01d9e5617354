import type { ComponentChildren } from 'preact';
import { useEffect } from 'preact/hooks';
import { refreshAll, type PollResult } from '../data/polling.js';
import { Button } from './button.js';
import { Icon, type IconName } from './icon.js';

interface SectionProps {
  title: string;
  /** Rendered at the end of the title's line. */
  aside?: ComponentChildren;
  children?: ComponentChildren;
}

export function Page({ title, detail, aside, children }: SectionProps & { detail?: ComponentChildren }) {
  useEffect(() => void (document.title = `${title} · Task queue`), [title]);
  return (
    <>
      <header class="page-head">
        <div>
          <h1>{title}</h1>
          {detail && <p class="muted">{detail}</p>}
        </div>
        <div class="buttons">{aside}</div>
      </header>
      {children}
    </>
  );
}

export function Card({ title, aside, children }: SectionProps) {
  return (
    <section class="card" aria-label={title}>
      <header>
        <h2>{title}</h2>
        {aside}
      </header>
      {children}
    </section>
  );
}

export function Empty({ icon, title, children }: Omit<SectionProps, 'aside'> & { icon: IconName }) {
  return (
    <div class="empty">
      <Icon name={icon} />
      <h2>{title}</h2>
      <p class="muted">{children}</p>
    </div>
  );
}

export function Notice({ tone, title, aside, children }: SectionProps & { tone: 'red' | 'amber' | 'blue' }) {
  return (
    <div class={`notice ${tone}`}>
      <Icon name={tone === 'blue' ? 'schedules' : 'failures'} />
      <div>
        <h2>{title}</h2>
        {children}
      </div>
      {aside}
    </div>
  );
}

/**
 * Renders the polled data once it is loaded. After a failed refresh, the previous data stays and is marked as stale.
 */
export function PollResultView<T>({
  from,
  children,
}: {
  from: PollResult<T>;
  children: (data: T) => ComponentChildren;
}) {
  const { data, error } = from;
  return (
    <>
      {error && (
        <div role="alert">
          <Notice
            tone="red"
            title={data === undefined ? 'Could not load this' : 'Could not refresh: this is the last response'}
            aside={<Button onClick={refreshAll}>Try again</Button>}
          >
            {error.message}
          </Notice>
        </div>
      )}
      {data !== undefined && children(data)}
      {data === undefined && !error && <div class="card loading" role="progressbar" aria-label="Loading" />}
    </>
  );
}
