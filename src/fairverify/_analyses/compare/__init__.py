"""`fairverify compare`: whether a challenger is a less discriminatory alternative."""
