/** A sentence in which `backticks` mark code. Any further lines are code too. */
export function Prose({ text }: { text: string }) {
  const [sentence, ...code] = text.split("\n");
  const parts = sentence.split(/`([^`]+)`/);
  return (
    <>
      {parts.map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part))}
      {code.length > 0 && <pre>{code.join("\n")}</pre>}
    </>
  );
}
