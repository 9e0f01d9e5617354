import { useQueue } from '../data/queue.js';

export function TypeSelect({ value = '', onChange }: { value?: string; onChange: (type: string) => void }) {
  const typeNames = useQueue().stats.data?.types.map(({ type }) => type) ?? [];
  return (
    <select aria-label="Type" value={value} onChange={(event) => onChange(event.currentTarget.value)}>
      {[...new Set(['', ...typeNames, value])].map((type) => (
        <option key={type} value={type}>
          {type || 'All types'}
        </option>
      ))}
    </select>
  );
}
