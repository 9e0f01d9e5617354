import { Store, useStore } from '../data/store.js';
import { Button } from './button.js';
import { Icon } from './icon.js';

const ICONS = { green: 'check', red: 'failures', blue: 'schedules' } as const;
const SUCCESS_TIMEOUT_MS = 5_000;

const activeToast = new Store<{ text: string; tone: keyof typeof ICONS } | null>(null);
let timer: number | undefined;

/**
 * A success is dismissed automatically. A failure stays until the user dismisses it, and progress until it is replaced.
 */
export function showToast(text: string, tone: keyof typeof ICONS = 'green'): void {
  clearTimeout(timer);
  activeToast.set({ text, tone });
  if (tone === 'green') timer = setTimeout(() => activeToast.set(null), SUCCESS_TIMEOUT_MS);
}

export function Toast() {
  const message = useStore(activeToast);
  return (
    <div role="status">
      {message && (
        <div class={`toast ${message.tone}`}>
          <Icon name={ICONS[message.tone]} />
          <span>{message.text}</span>
          <Button kind="quiet" icon="close" label="Dismiss" onClick={() => activeToast.set(null)} />
        </div>
      )}
    </div>
  );
}
