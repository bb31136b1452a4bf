/** Far above any payload limit's default. It keeps a file with no line ends from filling the memory. */
const MAX_LINE = 64 * 1024 * 1024;

/** The lines of UTF-8 text, in the groups that they arrive in. A BOM is dropped, and any kind of line end is taken. */
export async function* linesOf(input: AsyncIterable<Uint8Array>): AsyncGenerator<string[]> {
  const decoder = new TextDecoder('utf-8', { fatal: true });
  const decode = (chunk?: Uint8Array): string => {
    try {
      return decoder.decode(chunk, { stream: chunk !== undefined });
    } catch {
      throw new Error('the input is not UTF-8 text. Save it as UTF-8');
    }
  };
  let rest = '';
  for await (const chunk of input) {
    const text = decode(chunk);
    rest += text;
    if (rest.length > MAX_LINE) throw new Error(`a line is over ${MAX_LINE} characters long`);
    if (!/[\r\n]/.test(text)) continue;
    // A CR at the very end stays, since its LF may be in the next chunk.
    const lines = rest.split(/\r\n|\r(?!$)|\n/);
    rest = lines.pop() as string;
    yield lines;
  }
  yield (rest + decode()).split('\r');
}
