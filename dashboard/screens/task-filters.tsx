import { useLayoutEffect, useRef } from 'preact/hooks';
import type { CountKind } from '../../src/admin/admin.types.js';
import { Button } from '../components/button.js';
import { TypeSelect } from '../components/type-select.js';
import { STATUSES, formatCountSum } from '../components/values.js';
import { useQueue } from '../data/queue.js';
import { navigate, buildHref, type Query } from '../data/route.js';

const FILTER_NAMES = ['status', 'type', 'refTable', 'refId', 'group', 'error', 'fingerprint', 'from', 'to'];

const COUNT_KINDS_BY_STATUS: Record<string, CountKind[]> = {
  PENDING: ['ready', 'scheduled', 'blocked'],
  PROCESSING: ['processing'],
  COMPLETED: ['completed'],
  ERROR: ['error'],
  CANCELLED: ['cancelled'],
};

/** Returns the query parameters that select tasks. The list and the bulk actions use the same filter. */
export function getFilter(query: Query): Query {
  return Object.fromEntries(FILTER_NAMES.flatMap((name) => (query[name]?.trim() ? [[name, query[name]]] : [])));
}

export function StatusTabs({ filter }: { filter: Query }) {
  const stats = useQueue().stats.data;
  const { status = '', type, ...otherFilters } = filter;
  // The stats are grouped only by type and status, so they have no counts for other filters.
  const hasCounts = Object.keys(otherFilters).length === 0;
  const typeStats = hasCounts && (type ? stats?.types.find((row) => row.type === type) : stats?.total);
  return (
    <nav class="tabs" aria-label="Status">
      {Object.entries({ '': { label: 'All' }, ...STATUSES }).map(([name, { label }]) => (
        <a
          key={name}
          href={buildHref('tasks', { ...filter, status: name })}
          aria-current={name === status.toUpperCase()}
        >
          {label}{' '}
          {typeStats && COUNT_KINDS_BY_STATUS[name] && (
            <small>{formatCountSum(typeStats, ...COUNT_KINDS_BY_STATUS[name])}</small>
          )}
        </a>
      ))}
    </nav>
  );
}

export function TaskFilters({ filter }: { filter: Query }) {
  const updateFilter = (changes: Query) => navigate('tasks', { ...filter, ...changes });
  const renderTextField = (name: string, label: string, extraChanges?: Query) => (
    <Field
      name={name}
      label={label}
      value={filter[name]}
      onChange={(value) => updateFilter({ [name]: value, ...extraChanges })}
    />
  );
  const renderTimeField = (name: string, label: string) => (
    <label class="prefixed">
      {label}
      <Field
        name={name}
        label={label}
        type="datetime-local"
        value={formatLocalTime(filter[name])}
        onChange={(value) => updateFilter({ [name]: value && new Date(value).toJSON() })}
      />
    </label>
  );
  const renderChip = (name: string, label: string) =>
    filter[name] && (
      <Button icon="close" onClick={() => updateFilter({ [name]: undefined })}>
        {label}
      </Button>
    );

  return (
    <div class="filters" role="group" aria-label="Filters">
      <TypeSelect value={filter.type} onChange={(type) => updateFilter({ type })} />
      {renderTextField('refId', 'Row id', { refTable: undefined })}
      {renderTextField('group', 'Group')}
      {renderTextField('error', 'Error contains')}
      {renderTimeField('from', 'From')}
      {renderTimeField('to', 'To')}
      {renderChip('refTable', `Table ${filter.refTable}`)}
      {renderChip('fingerprint', 'One cause')}
      {Object.keys(filter).length > 0 && (
        <Button kind="quiet" onClick={() => navigate('tasks')}>
          Clear
        </Button>
      )}
    </div>
  );
}

interface FieldProps {
  name: string;
  label: string;
  type?: 'text' | 'datetime-local';
  value?: string;
  onChange: (value: string) => void;
}

/** The input is updated only when `value` changes, so that a refresh does not overwrite text that is being typed. */
function Field({ name, label, type = 'text', value = '', onChange }: FieldProps) {
  const input = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => {
    if (input.current!.value !== value) input.current!.value = value;
  }, [value]);
  const commitValue = () => input.current!.value.trim() !== value && onChange(input.current!.value.trim());
  // A date input fires `change` on each keystroke, including for partial years such as 0002, so that event is not used.
  const events = { onBlur: commitValue, onKeyDown: (event: KeyboardEvent) => event.key === 'Enter' && commitValue() };
  return (
    <input
      ref={input}
      class={value ? undefined : 'blank'}
      type={type as 'text'}
      name={name}
      aria-label={label}
      placeholder={label}
      {...events}
    />
  );
}

/** Formats `iso` for a `datetime-local` input: local time without an offset. */
function formatLocalTime(iso = ''): string {
  const date = new Date(iso);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toJSON()?.slice(0, 16) ?? '';
}
