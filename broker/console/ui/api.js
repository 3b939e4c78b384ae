const query = parameters => new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null && value !== ''));

// The page's own address may hold a login, which fetch refuses.
export const url = (path, parameters = {}) => `${location.origin}${location.pathname}api/v1/${path}?${query(parameters)}`;
export const route = (page, parameters) => `#/${page}?${query(parameters)}`;

async function answer(response) {
  if (response.ok) return response.json();
  const {error} = await response.json().catch(() => ({}));
  throw new Error(error ?? `${response.status} ${response.statusText}`);
}

export const get = async (path, parameters, signal) => answer(await fetch(url(path, parameters), {signal}));

export async function post(path, body) {
  const request = {method: 'POST', headers: {'Content-Type': 'application/json'}, body: JSON.stringify(body)};
  return answer(await fetch(url(path), request));
}
