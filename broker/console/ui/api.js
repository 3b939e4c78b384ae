/** @param {Query} parameters */
const query = parameters =>
  new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null && value !== '').map(([name, value]) => [name, String(value)]));

/** @type {(page: string, parameters: Query) => string} */
export const route = (page, parameters) => `#/${page}?${query(parameters)}`;

/** A request that failed, in words for the user. Its status is 0 if the broker gave no answer. */
export class Failure extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const noAnswer = 'The broker does not answer.';

/**
 * @template T
 * @param {string} path @param {Query} parameters @param {RequestInit} request @param {(response: Response) => Promise<T>} read
 * @returns {Promise<T>}
 */
async function call(path, parameters, request, read) {
  // The page's own address may hold a login, which fetch refuses.
  const url = `${location.origin}${location.pathname}api/v1/${path}?${query(parameters)}`;
  const headers = {...request.headers, 'Petrel-Session': localStorage.session ?? ''};
  let response;
  try {
    response = await fetch(url, {...request, headers});
    if (response.ok) return await read(response);
  } catch {
    throw new Failure(0, noAnswer);
  }
  const {error} = await response.json().catch(() => ({}));
  throw error ? new Failure(response.status, error) : new Failure(0, `${noAnswer} A proxy answered for it with status ${response.status}.`);
}

/** @type {<Path extends keyof API.Answers>(path: Path, parameters: Query, signal?: AbortSignal) => Promise<API.Answers[Path]>} */
export const get = (path, parameters, signal) => call(path, parameters, {signal}, response => response.json());

/** @type {(path: string, parameters: Query) => Promise<Blob>} */
export const getBytes = (path, parameters) => call(path, parameters, {}, response => response.blob());

/** @type {(path: string, body: object, signal?: AbortSignal) => Promise<API.Outcome>} */
export const post = (path, body, signal) =>
  call(path, {}, {method: 'POST', headers: {'Content-Type': 'application/json'}, body: JSON.stringify(body), signal}, response => response.json());
