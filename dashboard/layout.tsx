import { useRef } from 'preact/hooks';
import { Button } from './components/button.js';
import { Icon } from './components/icon.js';
import { Badge } from './components/values.js';
import type { ApiResponse } from './data/api.js';
import { authorization, setAuthorization } from './data/http.js';
import { liveRefresh } from './data/polling.js';
import { useQueue } from './data/queue.js';
import { navigate, buildHref } from './data/route.js';
import { useStore } from './data/store.js';
import { theme, toggleTheme } from './data/theme.js';
import { formatCompact } from './format.js';
import { showShortcuts } from './keyboard.js';
import { SCREENS } from './navigation.js';

const STORE_LABELS = { postgres: 'PostgreSQL', mongodb: 'MongoDB' };

export function Sidebar({ screen, info }: { screen: string; info?: ApiResponse<'/info'> }) {
  const errorCount = useQueue().stats.data?.total.counts.error;
  return (
    <aside class="sidebar">
      <a class="brand" href={buildHref('')}>
        <img src={document.querySelector<HTMLLinkElement>('link[rel=icon]')!.href} alt="" />
        <span>
          Task queue <small class="muted">{info && STORE_LABELS[info.store]}</small>
        </span>
      </a>
      <nav aria-label="Screens">
        {SCREENS.map(({ path, title, icon }) => (
          <a key={path} href={buildHref(path)} aria-current={path === screen && 'page'}>
            <Icon name={icon} /> {title}
            {path === 'failures' && !!errorCount && <small class="count red">{formatCompact(errorCount)}</small>}
          </a>
        ))}
      </nav>
    </aside>
  );
}

export function TopBar({ readOnly }: { readOnly?: boolean }) {
  const isLive = useStore(liveRefresh);
  const nextTheme = useStore(theme) === 'dark' ? 'light' : 'dark';
  return (
    <header class="top-bar">
      <SearchBox />
      {readOnly && <Badge tone="grey" label="Read-only" />}
      <button
        class={`button quiet live ${isLive ? 'green' : 'amber'}`}
        aria-label="Live refresh"
        aria-pressed={isLive}
        title={isLive ? 'Pause live refresh' : 'Resume live refresh'}
        onClick={() => liveRefresh.set(!isLive)}
      >
        {isLive ? 'Live' : 'Paused'}
      </button>
      <Button kind="quiet" icon={nextTheme} label={`Switch to ${nextTheme} mode`} onClick={toggleTheme} />
      <span class="desktop-only">
        <Button kind="quiet" icon="keyboard" label="Keyboard shortcuts" onClick={showShortcuts} />
      </span>
      {useStore(authorization) && <Button kind="quiet" icon="signOut" label="Sign out" onClick={signOut} />}
    </header>
  );
}

function signOut(): void {
  setAuthorization(null);
  location.reload();
}

function SearchBox() {
  const input = useRef<HTMLInputElement>(null);
  function handleSubmit(event: Event): void {
    event.preventDefault();
    const q = input.current!.value.trim();
    if (!q) return;
    navigate('search', { q });
    document.querySelector('main')!.focus({ preventScroll: true });
  }
  return (
    <form class="search" role="search" onSubmit={handleSubmit}>
      <Icon name="search" />
      <input
        ref={input}
        type="search"
        aria-label="Search"
        placeholder="Find by row id, task id or error"
        onFocus={(event) => event.currentTarget.select()}
      />
      <kbd class="desktop-only">/</kbd>
    </form>
  );
}
