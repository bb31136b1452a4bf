import { createHash } from 'node:crypto';
import { readFile } from 'node:fs/promises';

const digest = (text: string): string => `'sha256-${createHash('sha256').update(text).digest('base64')}'`;

/** The whole page in one response, with a policy that lets nothing else load or run. */
export async function renderPage(): Promise<{ html: string; policy: string }> {
  const read = (file: string): Promise<string> => readFile(new URL(file, import.meta.url), 'utf8');
  const [script, style] = await Promise.all([read('./client.js'), read('./client.css')]);
  return {
    policy: `default-src 'none'; script-src ${digest(script)}; style-src ${digest(style)}; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'`,
    html: `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>holdfast</title>
<link rel="icon" href="data:,">
<style>${style}</style>
</head>
<body><script>${script}</script></body>
</html>`,
  };
}
