import { useEffect, useLayoutEffect, useRef } from 'preact/hooks';
import { Dialog } from './components/dialog.js';
import { Empty, Page } from './components/page.js';
import { Toast } from './components/toast.js';
import { apiGet } from './data/api.js';
import { authError } from './data/http.js';
import { usePolling } from './data/polling.js';
import { QueueContext } from './data/queue.js';
import { route, type Route } from './data/route.js';
import { useStore } from './data/store.js';
import { syncClock } from './format.js';
import { Sidebar, TopBar } from './layout.js';
import { handleShortcut } from './keyboard.js';
import { Failures } from './screens/failures.js';
import { Overview } from './screens/overview.js';
import { Schedules } from './screens/schedules.js';
import { Search } from './screens/search.js';
import { SignIn } from './screens/sign-in.js';
import { TaskScreen } from './screens/task.js';
import { Tasks } from './screens/tasks.js';
import { Types } from './screens/types.js';
import { Workers } from './screens/workers.js';

const INFO_POLL_INTERVAL_MS = 15_000;

export function App() {
  return useStore(authError) ? <SignIn /> : <AuthorizedApp />;
}

async function loadInfo(signal: AbortSignal) {
  const info = await apiGet('/info', {}, signal);
  syncClock(info.now);
  return info;
}

function AuthorizedApp() {
  const info = usePolling('', loadInfo, INFO_POLL_INTERVAL_MS);
  // Only `/info` is requested until it responds, so that a guard counts one rejection and the browser prompts for Basic
  // credentials once.
  return info.data || info.error ? <Dashboard info={info.data} /> : null;
}

function Dashboard({ info }: { info?: Awaited<ReturnType<typeof loadInfo>> }) {
  const currentRoute = useStore(route);
  const stats = usePolling('', (signal) => apiGet('/stats', {}, signal));
  const mainRef = useRef<HTMLElement>(null);

  useEffect(() => {
    addEventListener('keydown', handleShortcut);
    return () => removeEventListener('keydown', handleShortcut);
  }, []);
  useLayoutEffect(() => {
    scrollTo(0, 0);
    mainRef.current?.focus({ preventScroll: true });
  }, [currentRoute.screen, currentRoute.id, currentRoute.query.cursor]);

  return (
    <QueueContext.Provider value={{ writable: info?.readOnly === false, stats }}>
      <div class="layout">
        <Sidebar screen={currentRoute.screen} info={info} />
        <TopBar readOnly={info?.readOnly} />
        <main ref={mainRef} tabIndex={-1}>
          <Screen {...currentRoute} />
        </main>
      </div>
      <Dialog />
      <Toast />
    </QueueContext.Provider>
  );
}

function Screen({ screen, id, query }: Route) {
  switch (screen) {
    case '':
      return <Overview query={query} />;
    case 'tasks':
      return id ? <TaskScreen id={id} /> : <Tasks query={query} />;
    case 'search':
      return <Search query={query} />;
    case 'failures':
      return <Failures query={query} />;
    case 'types':
      return <Types />;
    case 'schedules':
      return <Schedules query={query} />;
    case 'workers':
      return <Workers />;
    default:
      return (
        <Page title="Not found">
          <Empty icon="search" title="The dashboard has no such screen" />
        </Page>
      );
  }
}
