/** Shortens text to `max` characters, never inside a surrogate pair. */
export function truncate(text: string, max: number): string {
  return text.length <= max ? text : `${text.slice(0, max - 1).replace(/\p{Cs}$/u, '')}…`;
}

/** Text that is safe on one line of a terminal or a header: control characters are spelled out. */
export function escapeControls(text: string): string {
  return text.replace(/[\p{Cc}\p{Cs}\p{Bidi_Control}]/gu, (char) =>
    char === '\n' ? '\\n' : `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** Takes the user and password out of every URL in a text, even if the password has characters that a URL may not. */
export function withoutCredentials(text: string): string {
  return text.replace(/\S+/g, (word) => {
    const [start, end] = [word.indexOf('://') + 3, word.lastIndexOf('@')];
    const hasPassword = start >= 3 && word.slice(start, Math.max(start, end)).includes(':');
    return hasPassword ? `${word.slice(0, start)}***${word.slice(end)}` : word;
  });
}

/** Matches a path with a shell's variable or command in it, such as `$HOME`, `${DIR:-x}`, `$(pwd)` or `%APPDATA%`. */
export const UNEXPANDED_VARIABLE: RegExp = /(^|[\\/])(\$[A-Z_][A-Z_\d]*\b|%\w+%)|\$[{(]/;
