import type { ComponentChildren } from 'preact';
import { Icon, type IconName } from './icon.js';

export interface ButtonProps {
  icon?: IconName;
  kind?: 'primary' | 'danger' | 'quiet';
  /** The accessible name of a button that shows only an icon. */
  label?: string;
  /** Sets `aria-busy` instead of `disabled`, which would drop the keyboard focus. */
  busy?: boolean;
  /** If omitted, the button submits its form. */
  onClick?: () => unknown;
  children?: ComponentChildren;
}

export function Button({ icon, kind, label, busy, onClick, children }: ButtonProps) {
  return (
    <button
      type={onClick ? 'button' : 'submit'}
      class={`button ${kind ?? ''} ${children ? '' : 'square'}`}
      aria-label={label}
      title={label}
      aria-busy={busy}
      onClick={() => onClick?.()}
    >
      {icon && <Icon name={icon} />}
      {children}
    </button>
  );
}
