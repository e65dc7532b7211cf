// The switches above the panes.

import type { ComponentChildren } from "preact";

interface ToggleProps {
  on: boolean;
  tip?: string;
  set(on: boolean): void;
  children: ComponentChildren;
}

export function Toggle({ on, tip, set, children }: ToggleProps) {
  return (
    <button type="button" class="toggle" aria-pressed={on} title={tip} onClick={() => set(!on)}>
      {children}
    </button>
  );
}

interface Props {
  metadata: boolean;
  setMetadata(on: boolean): void;
  query: string;
  setQuery(text: string): void;
}

export function Controls({ metadata, setMetadata, query, setQuery }: Props) {
  return (
    <span class="explorer-controls">
      <Toggle on={metadata} set={setMetadata} tip="Op names, source positions and backend settings">
        metadata
      </Toggle>
      <input
        type="search"
        placeholder="Search"
        aria-label="Search"
        spellcheck={false}
        value={query}
        onInput={(event) => setQuery(event.currentTarget.value)}
      />
    </span>
  );
}
