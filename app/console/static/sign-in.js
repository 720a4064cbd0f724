// A sign-in link has its secret in the fragment, which a browser does not send. This posts it instead.
function signInFromLink() {
  const secret = location.hash.slice(1);
  if (!secret) return;
  history.replaceState(null, "", location.pathname);
  const form = document.getElementById("sign-in");
  form.elements.secret.value = secret;
  form.submit();
}

// Opening a link from this very page changes only the fragment.
addEventListener("hashchange", signInFromLink);
signInFromLink();
