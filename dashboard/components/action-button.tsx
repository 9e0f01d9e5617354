import { useState } from 'preact/hooks';
import { refreshAll } from '../data/polling.js';
import { useQueue } from '../data/queue.js';
import { Button, type ButtonProps } from './button.js';
import { openDialog, type DialogOptions } from './dialog.js';
import { showToast } from './toast.js';

interface ActionProps extends Omit<ButtonProps, 'onClick'> {
  confirm?: DialogOptions;
  /** Resolves with the message to show to the user. */
  run: () => Promise<string>;
}

/**
 * The button for every write. It is hidden when read-only, asks for confirmation, ignores clicks while the request is
 * in flight, shows the result and reloads the screen.
 */
export function ActionButton({ confirm, run, ...buttonProps }: ActionProps) {
  const [busy, setBusy] = useState(false);
  if (!useQueue().writable) return null;

  async function handleClick(): Promise<void> {
    if (busy || (confirm && !(await openDialog(confirm)))) return;
    setBusy(true);
    await run().then(showToast, (error: Error) => showToast(error.message, 'red'));
    setBusy(false);
    refreshAll();
  }
  return <Button {...buttonProps} busy={busy} onClick={handleClick} />;
}

interface PauseProps {
  name: string;
  paused: boolean;
  /** Describes the effect of pausing, in the confirmation dialog. */
  effect: string;
  send: (action: 'pause' | 'resume') => Promise<unknown>;
}

export function PauseButton({ name, paused, effect, send }: PauseProps) {
  return (
    <ActionButton
      icon={paused ? 'play' : 'pause'}
      confirm={paused ? undefined : { title: `Pause ${name}?`, body: effect, actionLabel: 'Pause' }}
      run={async () => {
        await send(paused ? 'resume' : 'pause');
        return `${paused ? 'Resumed' : 'Paused'} ${name}.`;
      }}
    >
      {paused ? 'Resume' : 'Pause'}
    </ActionButton>
  );
}
