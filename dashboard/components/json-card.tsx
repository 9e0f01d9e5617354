import { useState } from 'preact/hooks';
import { formatCount } from '../format.js';
import { Button } from './button.js';
import { Card } from './page.js';
import { showToast } from './toast.js';

// A payload can be a megabyte, and an element for each of its tokens would freeze the tab.
const MAX_HIGHLIGHTED_LENGTH = 20_000;
const STRING_TOKEN = /("(?:[^"\\]|\\.)*"?:?)/;

export function JsonCard({ title, value }: { title: string; value: unknown }) {
  const [isExpanded, setExpanded] = useState(false);
  const text = JSON.stringify(value ?? null, null, 2);
  const overflowText = text.slice(MAX_HIGHLIGHTED_LENGTH);
  const copyText = () =>
    navigator.clipboard.writeText(text).then(
      () => showToast('Copied.'),
      (error: Error) => showToast(error.message, 'red'),
    );

  return (
    <Card
      title={title}
      aside={
        isSecureContext && <Button kind="quiet" icon="copy" label={`Copy ${title.toLowerCase()}`} onClick={copyText} />
      }
    >
      <pre class="code" tabIndex={0}>
        {text
          .slice(0, MAX_HIGHLIGHTED_LENGTH)
          .split(STRING_TOKEN)
          .map((part, index) =>
            index % 2 === 0 ? part : <span class={part.endsWith(':') ? 'muted' : 'green toned'}>{part}</span>,
          )}
        {isExpanded && overflowText}
      </pre>
      {overflowText && !isExpanded && (
        <div class="pager">
          <Button onClick={() => setExpanded(true)}>Show {formatCount(overflowText.length)} more characters</Button>
        </div>
      )}
    </Card>
  );
}
